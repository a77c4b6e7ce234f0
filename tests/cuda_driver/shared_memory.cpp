#include "tests/cuda_driver/shared_memory.h"

#include "tests/cuda_driver/device_memory.h"

#include <algorithm>
#include <bit>
#include <span>

namespace tegula::emulator {
namespace {

// Besides a thread, a reader can be these. The first is added to the first thread of the warp.
constexpr uint16_t kSeveralLanes = 0x8000;
constexpr uint16_t kSeveralWarps = UINT16_MAX;

unsigned warpOf(uint16_t user) {
  return user % kSeveralLanes / kLanes;
}

[[noreturn]] void reportRace(uint64_t address, const std::string &with = "") {
  throw Fault("a race on byte " + std::to_string(address) + " of shared memory" + with);
}

} // namespace

SharedMemory::SharedMemory(const Kernel &kernel, uint64_t dynamicBytes, Timeline &timeline)
    : timeline_(timeline), arrays_(kernel.sharedArrays) {
  if (kernel.dynamicShared)
    arrays_.emplace_back(*kernel.dynamicShared, *kernel.dynamicShared + dynamicBytes);
  bytes_.resize(arrays_.empty() ? 0 : arrays_.back().second);
  uses_.resize(bytes_.size());
  if (kernel.has(Opcode::CopyBox) || kernel.has(Opcode::StartProduct))
    chunks_.resize(bytes_.size() / kChunkBytes + 1);
}

void SharedMemory::startBlock() {
  std::ranges::fill(bytes_, std::byte{kPoison});
}

void SharedMemory::checkBounds(uint64_t address, size_t sizeBytes) const {
  for (auto [start, end] : arrays_)
    if (address >= start && address < end && sizeBytes <= end - address)
      return;
  throw Fault("byte " + std::to_string(address) + " of shared memory is out of bounds");
}

bool SharedMemory::isOrdered(uint16_t user, Time time, unsigned thread) const {
  return time <= timeline_.barrierTime() || user == thread ||
         (user != kSeveralWarps && timeline_.knows(thread / kLanes, warpOf(user), time));
}

void SharedMemory::checkCopied(uint64_t address, unsigned warp) const {
  if (chunks_.empty())
    return;
  const ChunkUse &chunk = chunks_[address / kChunkBytes];
  if (!timeline_.knows(warp, chunk.copier, chunk.copyTime))
    reportRace(address, ", with a copy that was not awaited");
}

const std::byte *SharedMemory::read(uint64_t address, size_t sizeBytes, unsigned thread) {
  checkBounds(address, sizeBytes);
  checkCopied(address, thread / kLanes);
  for (Use &use : std::span(uses_).subspan(address, sizeBytes)) {
    if (!isOrdered(use.writer, use.writeTime, thread))
      reportRace(address);
    if (isOrdered(use.reader, use.readTime, thread))
      use.reader = thread;
    else
      use.reader = warpOf(use.reader) == thread / kLanes ? thread | kSeveralLanes : kSeveralWarps;
    use.readTime = timeline_.now();
  }
  return &bytes_[address];
}

void SharedMemory::checkWrite(uint64_t address, size_t sizeBytes, unsigned thread) {
  checkBounds(address, sizeBytes);
  for (const Use &use : std::span(uses_).subspan(address, sizeBytes))
    if (!isOrdered(use.writer, use.writeTime, thread) ||
        !isOrdered(use.reader, use.readTime, thread))
      reportRace(address);
  if (chunks_.empty())
    return;

  checkCopied(address, thread / kLanes);
  const ChunkUse &chunk = chunks_[address / kChunkBytes];
  bool isRead = chunk.productsInFlight > 0;
  for (uint32_t readers = chunk.readers; readers != 0; readers &= readers - 1) {
    int warp = std::countr_zero(readers);
    isRead |= !timeline_.knows(thread / kLanes, warp, chunk.readTimes[warp]);
  }
  if (isRead)
    reportRace(address, ", with a product that may still read it");
}

std::byte *SharedMemory::write(uint64_t address, size_t sizeBytes, unsigned thread) {
  checkWrite(address, sizeBytes, thread);
  for (Use &use : std::span(uses_).subspan(address, sizeBytes)) {
    use.writer = thread;
    use.writeTime = timeline_.now();
  }
  if (!chunks_.empty())
    chunks_[address / kChunkBytes].isWrittenByThreads = true;
  return &bytes_[address];
}

std::byte *SharedMemory::copyChunk(uint64_t address, unsigned thread, unsigned agent) {
  checkWrite(address, kChunkBytes, thread);
  ChunkUse &chunk = chunks_[address / kChunkBytes];
  chunk.copyTime = timeline_.now();
  chunk.copier = agent;
  chunk.isWrittenByThreads = false;
  chunk.readers = 0;
  return &bytes_[address];
}

const std::byte *SharedMemory::startProductRead(uint64_t address, unsigned warp) {
  checkBounds(address, kChunkBytes);
  checkCopied(address, warp);
  ChunkUse &chunk = chunks_[address / kChunkBytes];
  ++chunk.productsInFlight;
  for (const Use &use :
       std::span(uses_).subspan(address, chunk.isWrittenByThreads ? kChunkBytes : 0)) {
    if (!timeline_.knows(warp, warpOf(use.writer), use.writeTime))
      reportRace(address);
    if (publishTimes_[use.writer] < use.writeTime)
      reportRace(address, ", whose store needs a proxy fence");
  }
  return &bytes_[address];
}

void SharedMemory::endProductRead(uint64_t address, unsigned warp) {
  ChunkUse &chunk = chunks_[address / kChunkBytes];
  --chunk.productsInFlight;
  chunk.readers |= uint32_t{1} << warp;
  chunk.readTimes[warp] = timeline_.now();
}

} // namespace tegula::emulator
