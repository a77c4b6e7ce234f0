#include "runtime/base/status.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace tegula::runtime {

Status::Status(StatusCode code, std::string message)
    : failure_(std::make_shared<Failure>(Failure{code, std::move(message)})) {}

Status Status::at(std::string_view place) const {
  return ok() ? Status() : Status(code(), concat(place, ": ", message()));
}

std::string counted(uint64_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

Status systemError(int number, std::string_view action) {
  constexpr std::array kResourceErrors = {ENOSPC, EDQUOT, EFBIG,  ENOMEM, EIO,
                                          EMFILE, ENFILE, EAGAIN, EPIPE};
  bool isResource = std::ranges::count(kResourceErrors, number) != 0;
  return {isResource ? StatusCode::ResourceFailed : StatusCode::BadInput,
          concat(action, ": ", std::generic_category().message(number))};
}

} // namespace tegula::runtime
