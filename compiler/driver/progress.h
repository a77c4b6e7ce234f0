// A line on the terminal that says what a long compile is doing.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace tegula {

/// Shows nothing unless standard error is a terminal and the compile has lasted a second.
class Progress {
public:
  Progress();
  ~Progress() { stop(); }

  void show(llvm::StringRef activity);

  /// Erases the line for good, so that other text can be written.
  void stop();

private:
  void keepDrawing();

  std::mutex mutex_;
  std::condition_variable stopRequested_;
  std::string activity_;
  bool isStopped_ = false;
  std::thread thread_;
};

} // namespace tegula
