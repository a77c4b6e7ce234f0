#include "runtime/base/descriptor.h"

#include <cerrno>
#include <poll.h>
#include <unistd.h>

namespace tegula::runtime {

Descriptor &Descriptor::operator=(Descriptor &&other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

bool Descriptor::write(Bytes bytes) const {
  while (!bytes.empty()) {
    ssize_t written = ::write(number_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes = bytes.subspan(written);
    } else if (errno == EAGAIN) {
      // Whoever opened the pipe made it non-blocking.
      pollfd request{.fd = number_, .events = POLLOUT, .revents = 0};
      poll(&request, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool Descriptor::close() {
  return !isOpen() || ::close(std::exchange(number_, -1)) == 0;
}

} // namespace tegula::runtime
