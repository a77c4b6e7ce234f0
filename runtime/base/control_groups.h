// Where Linux keeps the limits of a container or a service, in both versions of cgroups.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace tegula::runtime {

/// The folders of the process's groups for a controller, such as "memory", and of all groups above
/// them, whose limits also apply. Some may not exist. `root` is where "sys" and "proc" are.
std::vector<std::filesystem::path> controlGroups(std::string_view controller,
                                                 const std::filesystem::path &root);

} // namespace tegula::runtime
