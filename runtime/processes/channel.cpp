// A channel's messages of data.
#include "runtime/processes/channel.h"

#include "runtime/processes/patience.h"

namespace tegula::runtime {
namespace {

int tagFor(uint32_t batch) {
  // Every MPI has so many.
  constexpr uint32_t kTagCount = 32768;
  return static_cast<int>(batch % kTagCount);
}

} // namespace

Channel::Channel(const MpiLibrary &mpi, Handle data, Handle notices,
                 std::shared_ptr<std::mutex> mutex)
    : mpi_(mpi), data_(data), notices_(notices), mutex_(std::move(mutex)) {
  std::scoped_lock lock(*mutex_);
  int rank = 0;
  int size = 0;
  mpi_.rank(data_, &rank);
  mpi_.size(data_, &size);
  mpi_.setErrorHandler(data_, mpi_.abi.errorsReturn);
  mpi_.setErrorHandler(notices_, mpi_.abi.errorsReturn);
  rank_ = rank;
  peers_.resize(size);
}

Status Channel::send(uint32_t batch, uint32_t to, Bytes bytes) {
  std::scoped_lock lock(*mutex_);
  return start(batch, to, {const_cast<std::byte *>(bytes.data()), bytes.size()}, true);
}

Status Channel::receive(uint32_t batch, uint32_t from, std::span<std::byte> bytes) {
  std::scoped_lock lock(*mutex_);
  return start(batch, from, bytes, false);
}

Status Channel::start(uint32_t batch, uint32_t peer, std::span<std::byte> bytes, bool isSent) {
  TEGULA_TRY(left_);
  TEGULA_TRY(trouble_);
  Tally &tally = peers_[peer].tally;
  for (size_t offset = 0; offset <= bytes.size(); offset += kPartBytes) {
    std::span part = bytes.subspan(offset, std::min(kPartBytes, bytes.size() - offset));
    if (!isSent) {
      add(batch, {peer, {.asked = ++tally.asked}, part, bytes.size()});
      continue;
    }
    Handle request = 0;
    if (int code = mpi_.startSend(part.data(), static_cast<int>(part.size()), mpi_.abi.byte,
                                  static_cast<int>(peer), tagFor(batch), data_, &request))
      return loseContact(peer, code);
    add(batch, {peer, {.sent = ++tally.sent}, part, bytes.size(), request});
  }
  return {};
}

void Channel::add(uint32_t batch, const Message &message) {
  if (batch >= batches_.size())
    batches_.resize(batch + 1);
  std::vector<Message> &messages = batches_[batch].messages;
  if (messages.empty())
    open_.push_back(batch);
  if (!message.request)
    peers_[message.peer].wanted.emplace_back(batch, messages.size());
  messages.push_back(message);
  movingBytes_ += message.bytes.size();
}

/// To offer MPI the memory beforehand would save a copy of small messages. But a message that is
/// too large for it ends the job in some libraries, and an offer is hard to take back.
Status Channel::takeArrivals() {
  for (uint32_t peer = 0; peer < size(); ++peer)
    while (!peers_[peer].wanted.empty()) {
      int isThere = 0;
      MpiLibrary::Envelope envelope;
      if (int code =
              mpi_.probe(static_cast<int>(peer), mpi_.abi.anyTag, data_, &isThere, &envelope))
        return loseContact(peer, code);
      if (!isThere)
        break;
      TEGULA_TRY(take(peer, envelope));
    }
  return {};
}

Status Channel::take(uint32_t peer, const MpiLibrary::Envelope &envelope) {
  auto [batch, index] = peers_[peer].wanted.front();
  Message &message = batches_[batch].messages[index];
  if (mpi_.tagOf(envelope) != tagFor(batch))
    return note(badInput("rank ", peer, " is at another exchange; ", kDifferentPaths));
  if (size_t sizeBytes = mpi_.bytesOf(envelope); sizeBytes != message.bytes.size())
    return note(badInput("it expected ", counted(message.pieceBytes, "byte"), " from rank ", peer,
                         ", which sent ", sizeBytes > message.bytes.size() ? "more" : "fewer",
                         "; the processes' tensors must have the same shapes"));

  Handle request = 0;
  if (int code =
          mpi_.startReceive(message.bytes.data(), static_cast<int>(message.bytes.size()),
                            mpi_.abi.byte, static_cast<int>(peer), tagFor(batch), data_, &request))
    return loseContact(peer, code);
  message.request = request;
  peers_[peer].wanted.pop_front();
  ++peers_[peer].takenCount;
  return {};
}

/// As far as it can without waiting. A test of any request lets MPI work on all.
Status Channel::complete(uint32_t batch) {
  auto &[messages, doneCount] = batches_[batch];
  for (; doneCount < messages.size(); ++doneCount) {
    Message &message = messages[doneCount];
    const Peer &peer = peers_[message.peer];
    bool isOrphan =
        !left_.ok() || (peer.farewell && !peer.farewell->head.tally.answers(message.place));
    if (!message.request) {
      if (!peer.wanted.empty())
        return trouble_;
    } else if (message.place.sent != 0 && isOrphan) {
      // A send cannot be called back. But nobody will take it, so MPI will not read its memory.
      mpi_.freeRequest(&*message.request);
      hasLeftovers_ = true;
      (void)checkPeer(message.peer);
    } else {
      int isDone = 0;
      MpiLibrary::Envelope envelope;
      if (int code = mpi_.test(&*message.request, &isDone, &envelope))
        (void)loseContact(message.peer, code);
      else if (!isDone)
        return trouble_;
    }
    movingBytes_ -= message.bytes.size();
  }

  messages.clear();
  doneCount = 0;
  std::erase(open_, batch);
  return trouble_;
}

/// The oldest first, up to one that must wait.
Status Channel::completeAll() {
  TEGULA_TRY(takeArrivals());
  while (!open_.empty()) {
    uint32_t oldest = open_.front();
    TEGULA_TRY(complete(oldest));
    if (!batches_[oldest].messages.empty())
      break;
  }
  return {};
}

/// Those messages then count as complete.
void Channel::forgetWanted() {
  for (Peer &peer : peers_)
    peer.wanted.clear();
}

Result<uint64_t> Channel::advance() {
  std::scoped_lock lock(*mutex_);
  TEGULA_TRY(trouble_);
  if (open_.empty()) {
    listen();
    TEGULA_TRY(checkPeers());
  }
  TEGULA_TRY(completeAll());
  return movingBytes_;
}

Status Channel::wait(uint32_t batch) {
  std::unique_lock lock(*mutex_);
  noteUser();
  isWaiting_ = true;
  Status status = batch < batches_.size() ? await(batch, lock) : trouble_;
  isWaiting_ = false;
  return status;
}

Status Channel::await(uint32_t batch, std::unique_lock<std::mutex> &lock) {
  DeadlockSearch search;
  for (Patience patience;;) {
    TEGULA_TRY(trouble_);
    TEGULA_TRY(takeArrivals());
    TEGULA_TRY(complete(batch));
    const auto &[messages, doneCount] = batches_[batch];
    if (messages.empty())
      return {};

    const Message &awaited = messages[doneCount];
    auto ask = [&](Query query) {
      tell(awaited.peer, {{.kind = Notice::Kind::Inquiry, .tally = awaited.place, .query = query}});
    };
    if (search.hasFound(patience, ask))
      return note(badInput("it waits at an exchange that rank ", awaited.peer,
                           " will never reach; ", kDifferentPaths));
    if (!patience.isSpinning()) {
      listen();
      TEGULA_TRY(checkPeers());
    }

    lock.unlock();
    Status status = interruption_ ? interruption_->check() : Status();
    patience.pause();
    lock.lock();
    TEGULA_TRY(status);
  }
}

Channel::Activity Channel::tend() {
  std::unique_lock lock(*mutex_, std::try_to_lock);
  if (!lock)
    return Activity::Moving;
  if (isClosed_)
    return Activity::Closed;

  if (!left_.ok()) {
    listen();
    auto isGone = [&](const Peer &peer) { return peer.farewell || &peer == &peers_[rank_]; };
    if (!outbox_.empty() || !std::ranges::all_of(peers_, isGone))
      return Activity::Leaving;
    if (!hasLeftovers_) {
      mpi_.freeCommunicator(&data_);
      mpi_.freeCommunicator(&notices_);
    }
    isClosed_ = true;
    return Activity::Closed;
  }

  // A user who waits does all of this itself.
  if (isWaiting_ || isSettling_)
    return Activity::Resting;
  listen();
  if (!interruption_)
    return Activity::Resting;
  if (!checkPeers().ok() || !completeAll().ok()) {
    hasCancelledCall_ = hasCancelledCall_ || interruption_->cancel();
    return Activity::Resting;
  }
  return open_.empty() ? Activity::Resting : Activity::Moving;
}

} // namespace tegula::runtime
