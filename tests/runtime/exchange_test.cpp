// What the runtime does for several processes without MPI. test_processes_runtime.py has the rest.
#include "runtime/module/exchanges.h"
#include "runtime/processes/core_share.h"
#include "runtime/processes/notices.h"
#include "tests/runtime/expectations.h"
#include "tests/runtime/test_module.h"

namespace tegula::runtime {
namespace {

using format::ExchangeKind;

void addExchange(TestModule &module, ExchangeKind kind, std::vector<uint32_t> groups,
                 uint32_t groupSize) {
  auto &exchange = module.variant().exchanges.emplace_back(std::make_unique<format::ExchangeT>());
  exchange->kind = static_cast<uint8_t>(kind);
  exchange->groups = std::move(groups);
  exchange->group_size = groupSize;
}

/// Notes what it is asked, and pretends that every process sends the same.
struct MirrorExchanger final : Exchanger {
  void begin(std::string_view /*function*/) override {}
  Status start(const Exchange &exchange) override {
    log += concat("start ", exchange.sent.size(), " to ", exchange.received.size(), "; ");
    started = exchange;
    return {};
  }
  Status advance() override {
    log += "advance; ";
    return {};
  }
  Status finish(uint32_t /*number*/) override {
    log += "finish; ";
    for (size_t index = 0; index < started.received.size(); ++index)
      started.received[index] = started.sent[index % started.sent.size()];
    return {};
  }
  Status settle(Status own) override {
    log += own.ok() ? "settle" : "settle a failure";
    return own.ok() ? othersOutcome : own;
  }

  std::string log;
  Exchange started = {};
  Status othersOutcome;
};

/// main(2xi32) -> 4xi32, for two processes.
class Exchanges : public testing::Test {
protected:
  void start(int64_t pieceBytes) { start(sent_, received_, pieceBytes); }
  void start(uint32_t sent, uint32_t received, int64_t pieceBytes) {
    module_.emit(Opcode::StartExchange, {0, sent, received, module_.constant(pieceBytes)});
  }
  void finish() { module_.emit(Opcode::FinishExchange, {0}); }
  void launch() {
    module_.launch([](const uint64_t *, int64_t, int64_t, void *) { return 0; },
                   module_.constant(1), 0, {});
  }

  Result<std::vector<int32_t>> call(ExchangeKind kind = ExchangeKind::Gather) {
    module_.metadata().process_count = 2;
    addExchange(module_, kind, {0, 1}, 2);
    TEGULA_ASSIGN(Module module, module_.load());
    const format::VariantT &variant = *module.metadata().variants.front();
    TEGULA_ASSIGN(CpuCode code, CpuCode::load(module, variant));
    TEGULA_ASSIGN(auto launcher, CpuLauncher::create(code, {.threadCount = 1}));
    TEGULA_ASSIGN(auto interpreter, Interpreter::create(module, variant, *launcher));
    interpreter->setExchanger(&exchanger_);

    std::vector<int64_t> shape = {2};
    std::vector<int32_t> numbers = {7, 8};
    std::array arguments = {viewOf(ElementType::I32, shape, numbers)};
    TEGULA_ASSIGN(auto results, interpreter->call(0, arguments, {}));
    return elementsOf<int32_t>(results[0].bytes());
  }

  TestModule module_{{"2xi32"}, {"4xi32"}};
  uint32_t sent_ = module_.buffer(Opcode::Argument, 0);
  uint32_t received_ = module_.buffer(Opcode::Result, 0);
  MirrorExchanger exchanger_;
};

TEST_F(Exchanges, AdvanceOnlyWhileOneIsUnderWay) {
  launch();
  start(8);
  launch();
  finish();
  launch();
  EXPECT_EQ(valueOf(call()), (std::vector{7, 8, 7, 8}));
  EXPECT_EQ(exchanger_.log, "start 8 to 16; advance; finish; settle");
}

TEST_F(Exchanges, SendAPieceForEachInAnAllToAll) {
  start(4);
  finish();
  EXPECT_TRUE(succeeds(call(ExchangeKind::AllToAll).status()));
  EXPECT_EQ(exchanger_.log, "start 8 to 8; finish; settle");
}

TEST_F(Exchanges, FailWithTheOthers) {
  exchanger_.othersOutcome = badInput("rank 1: no");
  EXPECT_TRUE(fails(call(), "rank 1: no"));
}

class BadPieces : public Exchanges, public testing::WithParamInterface<int64_t> {};

TEST_P(BadPieces, NeverReachTheExchanger) {
  start(GetParam());
  finish();
  EXPECT_TRUE(fails(call(ExchangeKind::AllToAll), "start_exchange", StatusCode::InternalError));
  EXPECT_EQ(exchanger_.log, "settle a failure");
}
INSTANTIATE_TEST_SUITE_P(Exchanges, BadPieces, testing::Values(-1, 5, 9, INT64_MAX, INT64_MIN));

TEST_F(Exchanges, DoNotWriteToAnArgument) {
  start(received_, sent_, 4);
  finish();
  EXPECT_TRUE(fails(call(), "start_exchange", StatusCode::InternalError));
}

TEST_F(Exchanges, AreNotStartedTwice) {
  start(8);
  start(8);
  EXPECT_TRUE(fails(call(), "under way already", StatusCode::InternalError));
}

TEST_F(Exchanges, AreNotFinishedFirst) {
  finish();
  EXPECT_TRUE(fails(call(), "was not started", StatusCode::InternalError));
}

TEST_F(Exchanges, DoNotOutliveTheCall) {
  start(8);
  EXPECT_TRUE(fails(call(), "with an exchange under way", StatusCode::InternalError));
  EXPECT_EQ(exchanger_.log, "start 8 to 16; settle a failure");
}

TEST_F(Exchanges, MustBeInTheTable) {
  module_.emit(Opcode::FinishExchange, {1});
  EXPECT_TRUE(fails(call(), "damaged"));
}

TEST(LoadingForProcesses, ChecksTheGroupsOfAnExchange) {
  auto load = [](ExchangeKind kind, std::vector<uint32_t> groups, uint32_t groupSize) {
    TestModule module({}, {});
    module.metadata().process_count = 4;
    addExchange(module, kind, std::move(groups), groupSize);
    return module.load().status();
  };
  using enum ExchangeKind;
  EXPECT_TRUE(succeeds(load(Gather, {3, 1, 0, 2}, 2)));
  EXPECT_TRUE(succeeds(load(Broadcast, {2, 0}, 2)));
  EXPECT_TRUE(succeeds(load(Permute, {0, 1, 1, 0, 2, 2}, 2)));
  EXPECT_TRUE(fails(load(static_cast<ExchangeKind>(4), {0, 1, 2, 3}, 4), "unknown kind"));
  EXPECT_TRUE(fails(load(Gather, {0, 1, 2, 3}, 0), "groups of one size"));
  EXPECT_TRUE(fails(load(Gather, {0, 1, 2, 3}, 3), "groups of one size"));
  EXPECT_TRUE(fails(load(Gather, {0, 1, 2, 4}, 4), "no process 4"));
  EXPECT_TRUE(fails(load(AllToAll, {0, 1, 3}, 3), "process 2 is in no group"));
  EXPECT_TRUE(fails(load(Broadcast, {0, 1, 1, 2}, 2), "process 1 is listed twice"));
  EXPECT_TRUE(fails(load(Permute, {0, 1, 2, 1}, 2), "process 1 is listed twice"));
  EXPECT_TRUE(fails(load(Permute, {0, 1, 2}, 3), "pairs"));
}

TEST(LoadingForProcesses, ChecksShardingsAndTheirNumber) {
  auto load = [](uint32_t count, std::vector<uint32_t> parts, std::vector<uint32_t> held,
                 bool isStacked = false) {
    TestModule module({"2x3xf32"}, {});
    module.metadata().process_count = count;
    module.metadata().signatures[0]->arguments[0]->sharding = std::make_unique<format::ShardingT>(
        format::ShardingT{{}, std::move(parts), std::move(held), isStacked});
    return module.load().status();
  };
  EXPECT_TRUE(succeeds(load(4, {1, 2}, {0, 1, 1, 0})));
  EXPECT_TRUE(succeeds(load(2, {2, 1, 1}, {0, 1}, true)));
  EXPECT_TRUE(fails(load(0, {1, 1}, {}), "for 0 processes"));
  EXPECT_TRUE(fails(load(UINT32_MAX, {1, 1}, {}), "processes"));
  EXPECT_TRUE(fails(load(2, {2}, {0, 1}), "does not fit"));
  EXPECT_TRUE(fails(load(2, {2, 1}, {0}), "does not fit"));
  EXPECT_TRUE(fails(load(2, {2, 1}, {0, 2}), "no shard 2"));
  EXPECT_TRUE(fails(load(2, {0, 1}, {0, 0}), "no shard 0"));
  EXPECT_TRUE(fails(load(2, {2, 1}, {1, 1}), "no process holds"));
  EXPECT_TRUE(fails(load(2, {UINT32_MAX, UINT32_MAX}, {0, 1}), "no process holds"));
}

Status verdictFrom(const std::vector<Notice> &sent) {
  std::vector<Notice> received;
  std::vector<const Notice *> words;
  received.reserve(sent.size());
  words.reserve(sent.size());
  for (const Notice &notice : sent)
    words.push_back(&received.emplace_back(Notice::decode(notice.encode())));
  return verdictOf(words);
}

TEST(Verdict, BlamesTheFirstCause) {
  using enum Notice::Kind;
  Notice well{{Report}, "f"};
  Notice failed{{Report, StatusCode::BadInput}, "f", "no"};
  Notice stopped{{Report, StatusCode::BadInput, true}, "f", "rank 2: no"};
  EXPECT_TRUE(succeeds(verdictFrom({well, well})));
  EXPECT_EQ(verdictFrom({stopped, well, failed, failed}).message(), "rank 2: no");
  EXPECT_EQ(verdictFrom({failed, failed}).message(), "no");
  EXPECT_EQ(verdictFrom({failed, {{Report}, "g"}}).message(),
            "rank 1: it called function g, but rank 0 called f");
}

class CoreShare : public FolderTest {
protected:
  size_t ofFirst(const std::vector<std::vector<int>> &all) {
    return coreShareOf(all.front(), all, path(""));
  }
};

TEST_F(CoreShare, FollowsTheLaunchersBinding) {
  std::vector<int> first = {0, 1, 2, 3};
  std::vector<int> second = {4, 5, 6, 7};
  std::vector<int> both = {0, 1, 2, 3, 4, 5, 6, 7};
  EXPECT_EQ(ofFirst({both}), 8);
  EXPECT_EQ(ofFirst({both, both, both}), 2);
  EXPECT_EQ(ofFirst({first, second}), 4);
  EXPECT_EQ(ofFirst({first, second, first, second}), 2);
  EXPECT_EQ(ofFirst({{0, 1, 2}, {3}}), 3);
  EXPECT_EQ(ofFirst({{0}, {0}, {0}}), 1);

  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/cpu.max", "400000 100000\n");
  EXPECT_EQ(ofFirst({first, second}), 2);
}

} // namespace
} // namespace tegula::runtime
