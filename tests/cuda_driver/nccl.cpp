// libnccl.so.2 for the emulated driver, as far as Tegula's runtime calls it.
//
// Processes meet in a temporary folder, and a piece is a file that its receiver removes. All is as
// awkward as NCCL may make it. A call ends in the background, only after it has been asked about. A
// group reads what it sends as early as its stream allows, and writes what it receives only after
// all kernels that do not wait for it. What NCCL leaves undefined is an error here.
//
//   TEGULA_EMULATOR_NCCL_FAILS    this group of the process, counted from 1, moves nothing and
//                                 ends in an asynchronous error
//
// The driver's report gets nccl_connections, nccl_groups, nccl_bytes (sent), and nccl_overlapped:
// the kernels and copies that were free to run while a group was at work.
#include "tests/cuda_driver/device.h"

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>
#include <utility>

using namespace tegula::emulator;
namespace fs = std::filesystem;

enum Outcome : int { // NOLINT(performance-enum-size): the API's type.
  kDone = 0,
  kSystemError = 2,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kInProgress = 7,
};

struct UniqueId {
  std::array<char, 128> folder;
};

struct Config {
  size_t sizeBytes;
  unsigned magic;
  unsigned version;
  int isBlocking;
};

struct Communicator {
  Device &gpu;
  fs::path folder;
  int rank;
  int size;
  Outcome state = kInProgress;
  /// The rest of the call that is in progress.
  std::function<Outcome()> background = nullptr;
  bool isAborted = false;
  /// By sender and receiver.
  std::map<std::pair<int, int>, uint64_t> pieceCounts = {};
};

namespace {

struct Piece {
  bool isSent;
  fs::path file;
  uint64_t address;
  size_t sizeBytes;
  std::string content = {};
};

struct Group {
  Communicator *communicator = nullptr;
  void *stream = nullptr;
  std::vector<Piece> pieces = {};
  bool fails = false;
  bool hasSent = false;
};

thread_local std::optional<Group> openGroup;
std::string &lastError = *new std::string;

Outcome refuse(Outcome outcome, const std::string &reason) {
  lastError = reason;
  return outcome;
}

std::string contentOf(const fs::path &file) {
  std::ostringstream content;
  content << std::ifstream(file, std::ios::binary).rdbuf();
  return content.str();
}

void publish(const fs::path &file, const std::string &content) {
  fs::path draft = file.string() + ".draft";
  std::ofstream(draft, std::ios::binary) << content;
  fs::rename(draft, file);
}

Outcome meetOthers(const Communicator &communicator) {
  std::set<std::string> devices;
  for (int rank = 0; rank < communicator.size; ++rank) {
    fs::path file = communicator.folder / std::to_string(rank);
    if (!fs::exists(file))
      return kInProgress;
    if (!devices.insert(contentOf(file)).second)
      return refuse(kInvalidUsage, "two ranks have one GPU");
  }
  return kDone;
}

char *memoryOf(Device &gpu, const Piece &piece) {
  return reinterpret_cast<char *>(gpu.memory.find(piece.address, piece.sizeBytes));
}

Outcome deliver(Device &gpu, const Piece &piece) {
  char *memory = memoryOf(gpu, piece);
  if (!memory)
    return refuse(kInvalidUsage, "a buffer was freed while it was in use");
  if (piece.isSent)
    return std::memcmp(memory, piece.content.data(), piece.sizeBytes) == 0
               ? kDone
               : refuse(kInvalidUsage, "a buffer was written while it was being sent");
  if (piece.content.size() != piece.sizeBytes)
    return refuse(kInvalidUsage, "a send and its receive have different counts");
  std::ranges::copy(piece.content, memory);
  return kDone;
}

/// As a kernel of NCCL's, it ends only when its peers have done their parts, or by an abort.
bool work(Group &group) {
  Communicator &communicator = *group.communicator;
  Device &gpu = communicator.gpu;
  if (communicator.isAborted)
    return true;
  if (communicator.state == kInProgress)
    return false;
  if (group.fails)
    communicator.state = refuse(kSystemError, "TEGULA_EMULATOR_NCCL_FAILS asks for it");
  if (!gpu.isPolled || group.fails)
    return false;

  if (!std::exchange(group.hasSent, true))
    for (Piece &piece : group.pieces)
      if (piece.isSent)
        publish(piece.file, piece.content.assign(memoryOf(gpu, piece), piece.sizeBytes));
  gpu.kernels->advance();

  bool isDone = true;
  for (Piece &piece : group.pieces) {
    if (!piece.isSent && piece.content.empty() && fs::exists(piece.file)) {
      piece.content = contentOf(piece.file);
      fs::remove(piece.file);
    }
    isDone &= piece.isSent ? !fs::exists(piece.file) : !piece.content.empty();
  }
  for (const Piece &piece : group.pieces)
    if (Outcome outcome = isDone ? deliver(gpu, piece) : kDone)
      communicator.state = outcome;
  return isDone;
}

/// With the driver's lock, which the thread below takes too.
Outcome exclusively(const std::function<Outcome()> &body) {
  Outcome outcome = kSystemError;
  onceStarted([&] {
    outcome = body();
    return kSuccess;
  });
  return outcome;
}

/// A GPU also gets on while its host waits for something else, though here only slowly.
void workInBackground(Communicator *communicator) {
  auto takeStep = [&] {
    Device &gpu = communicator->gpu;
    if (communicator->isAborted)
      return kDone;
    gpu.isPolled = true;
    for (const auto &sequence : gpu.others)
      sequence->advance();
    gpu.isPolled = false;
    return kInProgress;
  };
  do
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  while (exclusively(takeStep) == kInProgress);
}

Outcome add(bool isSent, const void *buffer, size_t count, int type, int peer,
            Communicator *communicator, void *stream) {
  constexpr int kUnsignedByte = 1;
  if (!openGroup || communicator->isAborted || communicator->state == kInProgress)
    return refuse(kInvalidUsage, "a piece is in no group, or its communicator is not ready");
  Piece piece{isSent, {}, reinterpret_cast<uintptr_t>(buffer), count};
  if (type != kUnsignedByte || count == 0 || peer < 0 || peer >= communicator->size ||
      peer == communicator->rank || !memoryOf(communicator->gpu, piece))
    return refuse(kInvalidArgument, "a piece has a bad type, count, peer or buffer");
  if (!openGroup->pieces.empty() &&
      (openGroup->communicator != communicator || openGroup->stream != stream))
    return refuse(kInvalidUsage, "the emulator's groups have one communicator and one stream");

  auto [from, to] =
      isSent ? std::pair(communicator->rank, peer) : std::pair(peer, communicator->rank);
  piece.file = communicator->folder / (std::to_string(from) + "-" + std::to_string(to) + "-" +
                                       std::to_string(communicator->pieceCounts[{from, to}]++));
  communicator->gpu.totals["nccl_bytes"] += isSent ? count : 0;
  openGroup->communicator = communicator;
  openGroup->stream = stream;
  openGroup->pieces.push_back(piece);
  return kDone;
}

Outcome endGroup() {
  std::optional<Group> group = std::exchange(openGroup, std::nullopt);
  if (!group || group->pieces.empty())
    return group ? kDone : refuse(kInvalidUsage, "no group was started");

  Communicator &communicator = *group->communicator;
  group->fails = ++communicator.gpu.totals["nccl_groups"] == setting("NCCL_FAILS", 0);
  if (communicator.state != kDone)
    return communicator.state;
  communicator.state = kInProgress;
  communicator.background = [&communicator, group = *group] {
    sequenceOf(communicator.gpu, group.stream)->waiting.emplace_back([own = group]() mutable {
      return work(own);
    });
    return kDone;
  };
  return kInProgress;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, *-missing-prototypes): the API is NVIDIA's.
extern "C" {

Outcome ncclGetUniqueId(UniqueId *id) {
  std::string pattern = fs::temp_directory_path() / "nccl-XXXXXX";
  *id = {};
  pattern.copy(id->folder.data(), id->folder.size() - 1);
  return mkdtemp(id->folder.data()) ? kDone : refuse(kSystemError, "cannot make a folder");
}

Outcome ncclCommInitRankConfig(Communicator **made, int size, UniqueId id, int rank,
                               const Config *config) {
  if (config->sizeBytes < sizeof(Config) || config->magic != 0xcafebeef ||
      config->version < 21400 || config->isBlocking != 0)
    return refuse(kInvalidArgument, "the emulator has only non-blocking communicators");
  if (contextStack().empty() || rank < 0 || rank >= size || !fs::is_directory(id.folder.data()))
    return refuse(kInvalidArgument, "there is no context, no such rank or no such id");

  // Never destroyed, so that a use after an abort can be told.
  auto *communicator = *made =
      new Communicator{*contextStack().back(), id.folder.data(), rank, size};
  ++communicator->gpu.totals["nccl_connections"];
  publish(communicator->folder / std::to_string(rank), std::to_string(communicator->gpu.index));
  communicator->background = [communicator] { return meetOthers(*communicator); };
  std::thread(workInBackground, communicator).detach();
  return kInProgress;
}

Outcome ncclCommGetAsyncError(Communicator *communicator, Outcome *state) {
  return exclusively([&] {
    if (communicator->isAborted)
      return refuse(kInvalidArgument, "the communicator was aborted");
    *state = communicator->state;
    if (*state == kInProgress)
      communicator->state = communicator->background();
    return kDone;
  });
}

Outcome ncclCommAbort(Communicator *communicator) {
  return exclusively(
      [&] { return std::exchange(communicator->isAborted, true) ? kInvalidArgument : kDone; });
}

Outcome ncclGroupStart() {
  if (openGroup)
    return refuse(kInvalidUsage, "the last group was not ended");
  openGroup.emplace();
  return kDone;
}

Outcome ncclGroupEnd() {
  return exclusively(endGroup);
}

Outcome ncclSend(const void *buffer, size_t count, int type, int peer, Communicator *communicator,
                 void *stream) {
  return exclusively(
      [&] { return add(/*isSent=*/true, buffer, count, type, peer, communicator, stream); });
}

Outcome ncclRecv(void *buffer, size_t count, int type, int peer, Communicator *communicator,
                 void *stream) {
  return exclusively(
      [&] { return add(/*isSent=*/false, buffer, count, type, peer, communicator, stream); });
}

const char *ncclGetErrorString(Outcome outcome) {
  return outcome == kSystemError ? "unhandled system error" : "invalid usage";
}

const char *ncclGetLastError(Communicator * /*communicator*/) {
  return lastError.c_str();
}

} // extern "C"
// NOLINTEND(readability-identifier-naming, *-missing-prototypes)
