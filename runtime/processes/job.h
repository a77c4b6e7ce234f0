// What a process can tell about the launcher that started it, before it loads MPI.
//
// An MPI library talks only to launchers of its own family, and under another it believes that its
// process is alone. So the launcher decides which library is the right one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tegula::runtime {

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

} // namespace tegula::runtime
