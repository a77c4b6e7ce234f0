#include "runtime/api/tegula.h"
#include "tests/runtime/expectations.h"
#include "tests/runtime/test_module.h"

#include <list>
#include <thread>

namespace tegula::runtime {
namespace {

using Counter = std::atomic<int64_t>;

// A kernel that adds 1 to the counter in its first argument, and then never ends.
#if defined(__x86_64__)
// mov (%rdi), %rax; lock incq (%rax); jmp .
constexpr std::array<uint8_t, 9> kEndless = {0x48, 0x8b, 0x07, 0xf0, 0x48, 0xff, 0x00, 0xeb, 0xfe};
#else
// ldr x16, [x0]; 1: ldxr x17, [x16]; add x17, x17, 1; stxr w9, x17, [x16]; cbnz w9, 1b; b .
constexpr std::array<uint32_t, 6> kEndless = {0xf9400010, 0xc85f7e11, 0x91000631,
                                              0xc8097e11, 0x35ffffa9, 0x14000000};
#endif

/// main(i64) launches that kernel with so many tiles.
class EndlessKernel : public testing::Test {
protected:
  void SetUp() override {
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
    GTEST_SKIP() << "ThreadSanitizer holds signals back from code that it has not compiled";
#endif
#endif
  }
  void TearDown() override { tegula_session_destroy(session); }

  void start(size_t threadCount) {
    TestModule module({"i64"}, {});
    uint32_t tiles = module.newScalar();
    module.emit(Opcode::Load, {tiles, module.buffer(Opcode::Argument, 0), module.constant(0), 8});
    module.emit(Opcode::Launch, {0, tiles, module.constant(0)},
                std::array{module.constant(reinterpret_cast<int64_t>(&entries_))});
    module.variant().code_blob =
        static_cast<int32_t>(module.addBlob(std::as_bytes(std::span(kEndless))));
    const std::string &file = files_.emplace_back(textOf(module.file()));

    tegula_module *loaded = nullptr;
    ASSERT_EQ(tegula_module_load_memory(file.data(), file.size(), nullptr, &loaded), TEGULA_OK);
    tegula_session_options options{sizeof(options), threadCount, nullptr, 0};
    ASSERT_EQ(tegula_session_create(loaded, &options, &session), TEGULA_OK);
    tegula_module_destroy(loaded);
  }

  tegula_status call(int64_t tileCount) {
    tegula_tensor argument{TEGULA_I64, 0, nullptr, &tileCount};
    return tegula_session_call(session, 0, &argument, 1, nullptr, nullptr, 0);
  }

  /// Calls, while another thread waits until so many threads are in the kernel and then acts.
  tegula_status callAnd(int64_t threadCount, auto action) {
    entries_ = 0;
    std::jthread other([&] {
      while (entries_ < threadCount)
        std::this_thread::yield();
      action();
    });
    return call(1000);
  }

  Counter entries_ = 0;
  std::list<std::string> files_;
  static inline tegula_session *session = nullptr;
};

TEST_F(EndlessKernel, IsLeftByEveryThreadWhenCancelled) {
  start(3);
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(callAnd(3, [] { EXPECT_TRUE(tegula_session_cancel(session)); }), TEGULA_CANCELLED);
    EXPECT_EQ(entries_, 3);
    EXPECT_FALSE(tegula_session_cancel(session));
    EXPECT_EQ(call(0), TEGULA_OK);
  }
}

TEST_F(EndlessKernel, GoesOnWhenASessionThatSharesItsWorkersIsCancelled) {
  start(2);
  tegula_session *first = session;
  auto cancelAnother = [&] {
    start(2);
    EXPECT_EQ(callAnd(1, [] { tegula_session_cancel(session); }), TEGULA_CANCELLED);
    EXPECT_TRUE(tegula_session_cancel(first));
  };
  EXPECT_EQ(callAnd(2, cancelAnother), TEGULA_CANCELLED);
  tegula_session_destroy(first);
}

TEST_F(EndlessKernel, IsCancelledFromASignalHandlerOnItsOwnThread) {
  start(1);
  static Counter handlersEnded;
  std::signal(SIGUSR1, [](int) {
    tegula_session_cancel(session);
    ++handlersEnded;
  });
  pthread_t caller = pthread_self();
  for (int round = 1; round <= 2; ++round) {
    EXPECT_EQ(callAnd(1, [&] { pthread_kill(caller, SIGUSR1); }), TEGULA_CANCELLED);
    EXPECT_EQ(handlersEnded, round);
  }
  std::signal(SIGUSR1, SIG_DFL);
}

TEST_F(EndlessKernel, IsCancelledWithoutTheApplicationsOwnSignal) {
  start(1);
  static Counter strays;
  std::signal(SIGURG, [](int) { ++strays; });
  EXPECT_EQ(callAnd(1, [] { tegula_session_cancel(session); }), TEGULA_CANCELLED);
  EXPECT_EQ(strays, 0);
  std::signal(SIGURG, SIG_DFL);
}

TEST_F(EndlessKernel, GoesOnUntilItsInterruptHandlerCancels) {
  start(2);
  static Counter decisions;
  static std::thread::id caller = std::this_thread::get_id();
  auto decide = [](void *) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    return ++decisions == 3;
  };
  tegula_session_set_interrupt_handler(session, decide, nullptr);

  auto interruptThrice = [] {
    for (int count = 1; count <= 3; ++count) {
      ASSERT_TRUE(tegula_session_interrupt(session));
      while (decisions < count)
        std::this_thread::yield();
    }
  };
  EXPECT_EQ(callAnd(2, interruptThrice), TEGULA_CANCELLED);
  EXPECT_EQ(decisions, 3);
  EXPECT_EQ(entries_, 2);
}

/// Adds 1 to the first integer of a state with each tile. Its kernel can cancel the call.
class CountingState : public testing::Test {
protected:
  static constexpr int64_t kTileCount = 1000;

  void start(uint64_t stateBytes) {
    auto count = [](const uint64_t *arguments, int64_t firstTile, int64_t endTile, void *) {
      seen = *reinterpret_cast<Counter *>(arguments[1]) += endTile - firstTile;
      if (shouldCancel)
        session->interruption().cancel();
      return 0;
    };
    uint32_t state = module_.buffer(Opcode::State, 0) | format::kBufferFlag;
    module_.launch(count, module_.constant(kTileCount), 0, {state});
    module_.launch(count, module_.constant(1), 0, {state});
    module_.variant().states.emplace_back(new format::StateT)->size_bytes = stateBytes;
    session = std::make_unique<Session>(module_.start(2));
  }
  void TearDown() override { session.reset(); }

  static int64_t countAfterWholeCall() {
    shouldCancel = false;
    EXPECT_TRUE(session->call(0, {}).ok());
    return seen;
  }
  static void cancelCall() {
    shouldCancel = true;
    EXPECT_TRUE(fails(session->call(0, {}), "cancelled", StatusCode::Cancelled));
  }

  TestModule module_{{}, {}};
  static inline std::unique_ptr<Session> session;
  static inline Counter seen;
  static inline bool shouldCancel = false;
};

TEST_F(CountingState, IsPutBackAfterACancelledCall) {
  start(8);
  cancelCall();
  EXPECT_EQ(countAfterWholeCall(), kTileCount + 1);
  cancelCall();
  EXPECT_EQ(countAfterWholeCall(), 2 * (kTileCount + 1));
}

TEST_F(CountingState, IsLeftBetweenTwoLaunchesIfItIsLarge) {
  start(4 << 20);
  cancelCall();
  EXPECT_EQ(countAfterWholeCall(), kTileCount + (kTileCount + 1));
}

} // namespace
} // namespace tegula::runtime
