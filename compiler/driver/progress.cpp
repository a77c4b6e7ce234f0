#include "compiler/driver/progress.h"

#include <llvm/Support/raw_ostream.h>

#include <chrono>

using namespace std::chrono_literals;

namespace tegula {

constexpr llvm::StringLiteral kEraseLine = "\r\x1b[K";

Progress::Progress() {
  if (llvm::errs().is_displayed())
    thread_ = std::thread([this] { keepDrawing(); });
}

void Progress::show(llvm::StringRef activity) {
  std::scoped_lock lock(mutex_);
  activity_ = activity;
}

void Progress::stop() {
  {
    std::scoped_lock lock(mutex_);
    isStopped_ = true;
  }
  stopRequested_.notify_one();
  if (thread_.joinable())
    thread_.join();
}

void Progress::keepDrawing() {
  auto start = std::chrono::steady_clock::now();
  auto isStopped = [this] { return isStopped_; };
  std::unique_lock lock(mutex_);
  if (stopRequested_.wait_for(lock, 1s, isStopped))
    return;

  do {
    auto seconds = (std::chrono::steady_clock::now() - start) / 1s;
    llvm::errs() << kEraseLine << "compiling, " << seconds << " s: " << activity_;
  } while (!stopRequested_.wait_for(lock, 200ms, isStopped));
  llvm::errs() << kEraseLine;
}

} // namespace tegula
