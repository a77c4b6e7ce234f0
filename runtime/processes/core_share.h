// How the processes on one machine divide its cores.
//
// A launcher may bind each to its own cores, some to the same socket, or none at all. In each case
// the cores that any of them may use are divided in proportion to what each may use.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace tegula::runtime {

/// At least 1. `all` has the CPUs that each process of the machine may use, `own` among them.
/// `root` is as for `usableCoreCount`.
size_t coreShareOf(std::span<const int> own, std::span<const std::vector<int>> all,
                   const std::filesystem::path &root = "/");

} // namespace tegula::runtime
