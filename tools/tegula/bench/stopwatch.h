// Wall time, as a number of seconds.
#pragma once

#include <chrono>

namespace tegula::tool {

/// It starts when it is made.
class Stopwatch {
public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

} // namespace tegula::tool
