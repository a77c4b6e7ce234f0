#include "compiler/verify/guarded_launches.h"

#include "compiler/verify/child_process.h"
#include "format/kernel_abi.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

namespace tegula::verify {
namespace {

using namespace runtime;

/// Wide, so that a row too many of a large matrix still lands in it. It takes no memory.
constexpr size_t kGuardBytes = size_t{16} << 20;

/// In results before they are written, and in front of each buffer. As a float of any common type
/// it is huge, and it is no NaN, which a result may rightly be.
constexpr std::byte kPoison{0x7b};

/// As the system ends a process for which it has none.
void dieOfNoMemory() {
  raise(SIGKILL);
}

class GuardedBuffer {
public:
  explicit GuardedBuffer(size_t sizeBytes) {
    size_t pageBytes = getpagesize();
    size_t usableBytes = (sizeBytes + pageBytes - 1) / pageBytes * pageBytes;
    size_t mappedBytes = usableBytes + 2 * kGuardBytes;
    void *start = mmap(nullptr, mappedBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
      dieOfNoMemory();
    mapping_ = Memory::adoptMapping(start, mappedBytes);
    pages_ = mapping_.bytes().subspan(kGuardBytes, usableBytes);
    protect(PROT_READ | PROT_WRITE);
    bytes_ = pages_.last(sizeBytes);
    std::ranges::fill(front(), kPoison);
  }

  std::span<std::byte> bytes() const { return bytes_; }
  void protect(int access) const {
    if (mprotect(pages_.data(), pages_.size(), access) != 0)
      dieOfNoMemory();
  }
  bool surrounds(const std::byte *address) const { return overlap(mapping_.bytes(), {address, 1}); }

  /// A store just before the buffer is in its first page, and so shows only afterwards.
  const std::byte *findStrayStore() const {
    auto stray = std::ranges::find_if(front(), [](std::byte byte) { return byte != kPoison; });
    return stray == front().end() ? nullptr : &*stray;
  }

private:
  std::span<std::byte> front() const { return pages_.first(pages_.size() - bytes_.size()); }

  Memory mapping_;
  std::span<std::byte> pages_;
  std::span<std::byte> bytes_;
};

class Guard final : public LaunchObserver, public ScratchLender, public Exchanger {
public:
  explicit Guard(const Descriptor &socket) : socket_(socket) {}

  void beforeLaunch(const Launch &launch) override {
    send(Event{Event::Kind::Launching, launch.kernel, std::ssize(launch.arguments)});
    sendBytes(std::as_bytes(launch.arguments));
    std::vector<Operand> operands(launch.arguments.size());
    if (!receiveAll(socket_, std::as_writable_bytes(std::span(operands))))
      _exit(0);

    for (size_t number = 0; number < operands.size(); ++number) {
      if (operands[number].start == Operand::Start::Scalar)
        continue;
      standIn(number, operands[number], launch.arguments[number]);
      launch.sizes[number] = operands[number].sizeBytes;
    }
  }

  std::byte *lendScratch(size_t sizeBytes) override {
    size_t alignedBytes =
        (sizeBytes + format::kBufferAlignment - 1) & ~(format::kBufferAlignment - 1);
    standIns_.push_back({Event::kScratch, false, nullptr, GuardedBuffer(alignedBytes)});
    std::ranges::fill(standIns_.back().copy.bytes(), kPoison);
    return standIns_.back().copy.bytes().data();
  }

  void afterLaunch(const Launch &) override {
    for (const StandIn &standIn : standIns_)
      if (const std::byte *stray = standIn.copy.findStrayStore())
        reportAccess(stray);

    send(Event{Event::Kind::Finished});
    for (const StandIn &standIn : standIns_) {
      if (standIn.isWritten) {
        sendBytes(standIn.copy.bytes());
        std::ranges::copy(standIn.copy.bytes(), standIn.original);
      }
    }
    standIns_.clear();
  }

  void begin(std::string_view) override {}
  Status advance() override { return {}; }
  Status settle(Status own) override { return own; }

  Status start(const Exchange &exchange) override {
    exchanges_[exchange.number] = exchange;
    std::ranges::fill(exchange.received, kPoison);
    send(Event{Event::Kind::Starting, exchange.number, static_cast<int64_t>(exchange.pieceBytes)});
    send(reinterpret_cast<uint64_t>(exchange.sent.data()));
    send(reinterpret_cast<uint64_t>(exchange.received.data()));
    sendBytes(exchange.sent);
    return {};
  }

  Status finish(uint32_t number) override {
    std::span<std::byte> received = exchanges_[number].received;
    auto written = std::ranges::find_if(received, [](std::byte byte) { return byte != kPoison; });
    send(Event{Event::Kind::Finishing, number,
               written == received.end() ? -1 : written - received.begin()});
    sendBytes(exchanges_[number].sent);
    if (!receiveAll(socket_, received))
      _exit(0);
    return {};
  }

  /// Ends the process, if the address is near a buffer.
  void reportAccess(const std::byte *address) const {
    for (const StandIn &standIn : standIns_) {
      if (standIn.copy.surrounds(address)) {
        send(Event{Event::Kind::Strayed, standIn.operand, address - standIn.copy.bytes().data()});
        _exit(0);
      }
    }
  }

  void sendResults(std::span<const TensorView> results) const {
    send(Event{Event::Kind::Returned});
    for (const TensorView &result : results) {
      send(reinterpret_cast<uint64_t>(result.data));
      send(result.shape.size());
      sendBytes(std::as_bytes(result.shape));
      sendBytes(result.bytes());
    }
  }

  [[noreturn]] void fail(const Status &status) const {
    send(Event{Event::Kind::Failed, status.exitCode(), std::ssize(status.message())});
    sendBytes(bytesOf(status.message()));
    _exit(0);
  }

private:
  struct StandIn {
    int64_t operand;
    bool isWritten;
    std::byte *original;
    GuardedBuffer copy;
  };

  void standIn(size_t number, const Operand &operand, uint64_t &argument) {
    auto *original = reinterpret_cast<std::byte *>(argument);
    GuardedBuffer copy(operand.sizeBytes);
    std::span<std::byte> bytes = copy.bytes();
    if (operand.start == Operand::Start::Poison)
      std::ranges::fill(bytes, kPoison);
    if (operand.start == Operand::Start::Copied) {
      std::copy_n(original, bytes.size(), bytes.data());
      sendBytes(bytes);
    }
    if (!operand.isWritten)
      copy.protect(PROT_READ);
    argument = reinterpret_cast<uint64_t>(bytes.data());
    standIns_.push_back(
        {static_cast<int64_t>(number), operand.isWritten != 0, original, std::move(copy)});
  }

  template <typename Value>
  void send(const Value &value) const {
    sendBytes(std::as_bytes(std::span(&value, 1)));
  }

  void sendBytes(Bytes bytes) const {
    if (!socket_.write(bytes))
      _exit(0);
  }

  const Descriptor &socket_;
  std::vector<StandIn> standIns_;
  std::map<uint32_t, Exchange> exchanges_;
};

/// Any other crash ends the process by its signal.
void catchStrayAccesses(const Guard &guard) {
  static const Guard *installed = nullptr;
  installed = &guard;
  for (int number : {SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP})
    std::signal(number, SIG_DFL);

  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int number, siginfo_t *fault, void *) {
    // Several workers may stray at once, and one of them tells.
    static std::atomic_flag isTaken;
    while (isTaken.test_and_set())
      pause();
    installed->reportAccess(static_cast<const std::byte *>(fault->si_addr));
    std::signal(number, SIG_DFL);
  };
  sigaction(SIGSEGV, &action, nullptr);
}

/// Donated arguments are given up, as `tegula run` gives them.
Status makeCall(const ModuleCalls &calls, Session &session, const Guard &guard) {
  std::vector<TensorView> arguments = calls.arguments;
  std::vector<Memory> donations;
  std::vector<Destination> destinations;
  for (const Parameter &result : session.module().signatures()[calls.function].results) {
    destinations.emplace_back();
    if (!result.donor)
      continue;
    TEGULA_ASSIGN(Memory donation, Memory::copyOf(arguments[*result.donor].bytes()));
    arguments[*result.donor].data = donation.data();
    destinations.back() = donation.bytes();
    donations.push_back(std::move(donation));
  }

  TEGULA_ASSIGN(auto results, session.call(calls.function, arguments, destinations));
  guard.sendResults(results);
  return {};
}

} // namespace

void serveCalls(const ModuleCalls &calls, const Descriptor &socket) {
  Guard guard(socket);
  catchStrayAccesses(guard);
  Result<Session> session =
      Session::create(calls.executable, {.threadCount = calls.threadCount,
                                         .scratchLender = calls.isWatched ? &guard : nullptr});
  if (!session.ok())
    guard.fail(session.status());

  // The reference starts all state as the program declares it.
  session->keepRandomStateAsDeclared();
  if (session->exchanger())
    session->interceptExchanges(&guard);
  if (calls.isWatched)
    session->setObserver(&guard);
  for (int call = 0; call < calls.count; ++call)
    if (Status status = makeCall(calls, *session, guard); !status.ok())
      guard.fail(status);
  _exit(0);
}

} // namespace tegula::verify
