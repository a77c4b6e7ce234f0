// Calls a module that the compiler made from 8 threads at once. `make test-sanitizers` compiles
// concurrent_calls.mlir and gives this program the module's path.
//
// ThreadSanitizer sees the runtime but not the kernels, whose races would show in the results.
#include "runtime/api/tegula.h"

#include <array>
#include <atomic>
#include <cmath>
#include <gtest/gtest.h>
#include <latch>
#include <thread>

namespace {

constexpr int kThreadCount = 8;
constexpr int kCallCount = 20;
constexpr int64_t kColumns = 64;

const char *modulePath = nullptr;

using SessionHandle = std::unique_ptr<tegula_session, void (*)(tegula_session *)>;

struct Outcome {
  tegula_status status = TEGULA_OK;
  std::vector<float> elements;
  /// How many calls the session's state has seen.
  int32_t callCount = 0;
};

/// Each thread has an input of its own size and content.
Outcome call(tegula_session *session, int thread) {
  std::array<int64_t, 2> shape = {500 + 61 * thread, kColumns};
  std::vector<float> input(shape[0] * kColumns);
  for (size_t index = 0; index < input.size(); ++index)
    input[index] = std::sin(static_cast<float>(index + thread)) / kColumns;

  Outcome outcome{.elements = std::vector<float>(input.size())};
  tegula_tensor argument = {TEGULA_F32, 2, shape.data(), input.data()};
  std::array<tegula_buffer, 2> destinations = {
      {{outcome.elements.data(), input.size() * sizeof(float)},
       {&outcome.callCount, sizeof(int32_t)}}};
  std::array<tegula_tensor, 2> results;
  outcome.status =
      tegula_session_call(session, 0, &argument, 1, destinations.data(), results.data(), 2);
  return outcome;
}

void onEveryThread(auto work) {
  std::latch start(kThreadCount);
  std::array<std::jthread, kThreadCount> threads;
  for (int thread = 0; thread < kThreadCount; ++thread)
    threads[thread] = std::jthread([&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
}

class ConcurrentCalls : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_EQ(tegula_module_load_file(modulePath, nullptr, &module_), TEGULA_OK)
        << tegula_last_error();
    for (int thread = 0; thread < kThreadCount; ++thread) {
      expected_[thread] = call(createSession(1).get(), thread);
      ASSERT_EQ(expected_[thread].callCount, 1) << tegula_last_error();
    }
  }
  void TearDown() override { tegula_module_destroy(module_); }

  SessionHandle createSession(size_t workerCount) {
    tegula_session_options options{};
    options.struct_size = sizeof(options);
    options.thread_count = workerCount;
    tegula_session *session = nullptr;
    EXPECT_EQ(tegula_session_create(module_, &options, &session), TEGULA_OK);
    return {session, tegula_session_destroy};
  }

  bool isRight(const Outcome &outcome, int thread) const {
    return outcome.status == TEGULA_OK && outcome.elements == expected_[thread].elements;
  }

private:
  tegula_module *module_ = nullptr;
  std::array<Outcome, kThreadCount> expected_;
};

TEST_F(ConcurrentCalls, EachThreadHasItsOwnSession) {
  onEveryThread([&](int thread) {
    SessionHandle session = createSession(1 + thread % 3);
    for (int count = 1; count <= kCallCount; ++count) {
      Outcome outcome = call(session.get(), thread);
      EXPECT_TRUE(isRight(outcome, thread));
      EXPECT_EQ(outcome.callCount, count);
    }
  });
}

TEST_F(ConcurrentCalls, OneSessionRefusesCallsThatOverlap) {
  SessionHandle session = createSession(2);
  std::atomic<int> doneCount = 0;
  std::atomic<int> refusedCount = 0;
  onEveryThread([&](int thread) {
    auto seen = [](const std::atomic<int> &count) { return count.load(std::memory_order_relaxed); };
    while (seen(doneCount) < kCallCount || (seen(refusedCount) == 0 && !HasFailure())) {
      Outcome outcome = call(session.get(), thread);
      bool isRefused = outcome.status == TEGULA_BAD_INPUT &&
                       std::string_view(tegula_last_error()).starts_with("the session is in use");
      EXPECT_TRUE(isRefused || isRight(outcome, thread));
      (isRefused ? refusedCount : doneCount).fetch_add(1, std::memory_order_relaxed);
    }
  });
  EXPECT_EQ(call(session.get(), 0).callCount, doneCount + 1);
}

} // namespace

int main(int argc, char **argv) {
  testing::InitGoogleTest(&argc, argv);
  modulePath = argv[1];
  return RUN_ALL_TESTS();
}
