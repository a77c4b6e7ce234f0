// A channel's messages of data.
#include "runtime/processes/channel.h"

#include "runtime/processes/patience.h"

namespace tegula::runtime {
namespace {

/// Every MPI has so many tags.
constexpr uint32_t kTagCount = 32768;

/// A guess: long enough that a sound program sends few.
constexpr std::chrono::seconds kBetweenQueries{1};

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
  for (size_t offset = 0; offset <= bytes.size(); offset += kPartBytes) {
    std::span part = bytes.subspan(offset, std::min(kPartBytes, bytes.size() - offset));
    TEGULA_TRY(startPart(batch, peer, part, bytes.size(), isSent));
  }
  return {};
}

Status Channel::startPart(uint32_t batch, uint32_t peer, std::span<std::byte> part,
                          uint64_t pieceBytes, bool isSent) {
  auto count = static_cast<int>(part.size());
  auto other = static_cast<int>(peer);
  auto tag = static_cast<int>(batch % kTagCount);
  Handle request = 0;
  int code = isSent ? mpi_.startSend(part.data(), count, mpi_.abi.byte, other, tag, data_, &request)
                    : mpi_.startReceive(part.data(), count, mpi_.abi.byte, other, mpi_.abi.anyTag,
                                        data_, &request);
  if (code != 0)
    return loseContact(peer, code);

  if (batch >= batches_.size())
    batches_.resize(batch + 1);
  if (batches_[batch].messages.empty())
    open_.push_back(batch);
  Tally &tally = peers_[peer].tally;
  Tally place = isSent ? Tally{.sent = ++tally.sent} : Tally{.asked = ++tally.asked};
  batches_[batch].messages.push_back({request, peer, place, part.size(), pieceBytes});
  movingBytes_ += part.size();
  return {};
}

/// As far as it can without waiting. A test of any request lets MPI work on all.
Status Channel::complete(uint32_t batch) {
  auto &[messages, doneCount] = batches_[batch];
  Status status;
  while (doneCount < messages.size() && status.ok()) {
    Message &message = messages[doneCount];
    const std::optional<Notice> &farewell = peers_[message.peer].farewell;
    if (!left_.ok() || (farewell && !farewell->head.tally.answers(message.place))) {
      abandon(message);
      status = checkPeer(message.peer);
    } else {
      int isDone = 0;
      MpiLibrary::Envelope envelope;
      int code = mpi_.test(&message.request, &isDone, &envelope);
      if (code == 0 && !isDone)
        return {};
      status = checkArrival(message, batch, code, envelope);
    }
    movingBytes_ -= message.sizeBytes;
    ++doneCount;
  }

  if (doneCount == messages.size()) {
    messages.clear();
    doneCount = 0;
    std::erase(open_, batch);
  }
  if (trouble_.ok())
    trouble_ = status;
  return status;
}

Status Channel::checkArrival(const Message &message, uint32_t batch, int code,
                             const MpiLibrary::Envelope &envelope) {
  if (code != 0 && !mpi_.isTruncation(code))
    return loseContact(message.peer, code);
  if (message.place.asked == 0)
    return {};

  if (code == 0 && std::cmp_not_equal(mpi_.tagOf(envelope), batch % kTagCount))
    return badInput("rank ", message.peer, " is at another exchange; the two have taken different ",
                    "paths through the program");
  if (code != 0 || mpi_.bytesOf(envelope) != message.sizeBytes)
    return badInput("it expected ", counted(message.pieceBytes, "byte"), " from rank ",
                    message.peer, ", which sent ", code != 0 ? "more" : "fewer",
                    "; the processes' tensors must have the same shapes");
  return {};
}

/// A send cannot be called back. But nobody will ask for it, so MPI will not read its memory.
void Channel::abandon(Message &message) {
  hasLeftovers_ = true;
  if (message.place.sent != 0) {
    mpi_.freeRequest(&message.request);
    return;
  }
  mpi_.cancel(&message.request);
  MpiLibrary::Envelope envelope;
  Patience patience;
  for (int isDone = 0; mpi_.test(&message.request, &isDone, &envelope) == 0 && !isDone;)
    patience.pause();
}

/// The oldest first, up to one that must wait.
Status Channel::completeAll() {
  while (!open_.empty()) {
    uint32_t oldest = open_.front();
    TEGULA_TRY(complete(oldest));
    if (!batches_[oldest].messages.empty())
      break;
  }
  return {};
}

Result<uint64_t> Channel::advance() {
  std::scoped_lock lock(*mutex_);
  TEGULA_TRY(trouble_);
  TEGULA_TRY(completeAll());
  return movingBytes_;
}

Status Channel::wait(uint32_t batch) {
  Patience patience;
  Clock::duration nextQuery = kBetweenQueries;
  for (uint64_t turn = 0;; ++turn) {
    {
      std::scoped_lock lock(*mutex_);
      TEGULA_TRY(trouble_);
      if (batch >= batches_.size())
        return {};
      TEGULA_TRY(complete(batch));
      const auto &[messages, doneCount] = batches_[batch];
      if (messages.empty())
        return {};

      waitCount_ += turn == 0 ? 1 : 0;
      if (!patience.isSpinning()) {
        awaited_ = &messages[doneCount];
        if (patience.waited() >= nextQuery) {
          query(rank_, waitCount_);
          nextQuery += kBetweenQueries;
        }
        listen();
        awaited_ = nullptr;
        TEGULA_TRY(checkPeers());
      }
    }
    if (interruption_)
      TEGULA_TRY(interruption_->check());
    patience.pause();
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

  if (!interruption_ || isSettling_)
    return Activity::Resting;
  listen();
  if (!checkPeers().ok() || !completeAll().ok()) {
    hasCancelledCall_ = hasCancelledCall_ || interruption_->cancel();
    return Activity::Resting;
  }
  return open_.empty() ? Activity::Resting : Activity::Moving;
}

} // namespace tegula::runtime
