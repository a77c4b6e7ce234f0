// What a process can tell about the launcher that started it, before it loads MPI.
//
// An MPI library talks only to launchers of its own family, and under another it believes that its
// process is alone. So the launcher decides which library is the right one.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tegula::runtime {

/// A launcher that ends a job drops the output that it has not yet forwarded. A guess.
constexpr std::chrono::milliseconds kTimeToForward{200};

struct Job {
  enum class Family : uint8_t { Mpich, OpenMpi, Unknown };

  /// From the environment. None if no launcher has left a mark there.
  static std::optional<Job> ofThisProcess();

  /// Names and paths for `dlopen`, the best first.
  [[nodiscard]] std::vector<std::string> libraries() const;
  /// The Debian package with such a library.
  [[nodiscard]] std::string_view package() const;

  Family family = Family::Unknown;
  uint32_t rank = 0;
  /// Not every launcher tells it.
  std::optional<uint32_t> size = std::nullopt;
};

/// None unless the environment variable is a number.
std::optional<uint32_t> numberInVariable(const char *name);

/// Zero if the process has ended, or has no parent.
uint32_t parentOf(uint32_t process);

/// The nearest ancestor that is a launcher, or a launcher's agent on this machine. Zero for none.
uint32_t launcherProcess();

} // namespace tegula::runtime
