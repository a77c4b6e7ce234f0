// A channel's notices, and how they end a round.
#include "runtime/base/memory.h"
#include "runtime/processes/channel.h"
#include "runtime/processes/patience.h"

namespace tegula::runtime {
namespace {

using enum Notice::Kind;

/// How long a cancelled call waits for the others, before it gives up the channel. A guess.
constexpr std::chrono::seconds kGrace{5};

/// Enough for any message that a person reads, and little enough that MPI sends it at once.
constexpr size_t kMostTextBytes = 4000;

Notice farewellOf(std::string text, Tally tally) {
  return {{Farewell, StatusCode::ResourceFailed, false, tally}, {}, std::move(text)};
}

void pauseUnlocked(Patience &patience, std::unique_lock<std::mutex> &lock) {
  lock.unlock();
  patience.pause();
  lock.lock();
}

} // namespace

void Channel::begin(std::string_view function, Interruption &interruption) {
  std::scoped_lock lock(*mutex_);
  noteUser();
  function_ = function;
  interruption_ = &interruption;
  // A peer that has given up the round no longer has what it sent.
  listen();
  (void)checkPeers();
}

void Channel::tell(uint32_t peer, const Notice &notice) {
  Outgoing &outgoing = outbox_.emplace_back(Outgoing{0, peer, notice.encode()});
  if (int code =
          mpi_.startSend(outgoing.bytes.data(), static_cast<int>(outgoing.bytes.size()),
                         mpi_.abi.byte, static_cast<int>(peer), 0, notices_, &outgoing.request)) {
    outbox_.pop_back();
    (void)loseContact(peer, code);
  }
}

void Channel::listen() {
  MpiLibrary::Envelope envelope;
  int isThere = 0;
  while (mpi_.probe(mpi_.abi.anySource, 0, notices_, &isThere, &envelope) == 0 && isThere) {
    int peer = mpi_.sourceOf(envelope);
    std::string bytes(mpi_.bytesOf(envelope), '\0');
    if (int code = mpi_.receive(bytes.data(), static_cast<int>(bytes.size()), mpi_.abi.byte, peer,
                                0, notices_, &envelope))
      (void)loseContact(peer, code);
    else
      hear(peer, Notice::decode(bytes));
  }

  for (auto outgoing = outbox_.begin(); outgoing != outbox_.end();) {
    int isDone = 0;
    if (int code = mpi_.test(&outgoing->request, &isDone, &envelope)) {
      (void)loseContact(outgoing->peer, code);
      isDone = 1;
    }
    outgoing = isDone ? outbox_.erase(outgoing) : std::next(outgoing);
  }
}

void Channel::hear(uint32_t peer, Notice notice) {
  std::deque<Notice> &reports = peers_[peer].reports;
  if (notice.head.kind == Report)
    reports.push_back(std::move(notice));
  else if (notice.head.kind == Farewell)
    peers_[peer].farewell = std::move(notice);
  else if (notice.head.kind == Inquiry)
    answer(peer, notice.head);
  else if (!reports.empty())
    reports.back().head.kind = Cancel;
}

void Channel::noteUser() {
  hasHadOtherUsers_ |= user_ != std::this_thread::get_id();
  user_ = std::this_thread::get_id();
}

void Channel::answer(uint32_t peer, const Notice::Head &inquiry) {
  bool isOwed = !peers_[peer].tally.answers(inquiry.tally) || inquiry.round > roundCount_;
  bool isUsersToGive = isWaiting_ || interruption_ || (inquiry.query.isOld && !hasHadOtherUsers_);
  // The report that it has sent is an answer.
  if (isOwed && isUsersToGive && !isSettling_)
    leaveQueryFor(user_, inquiry.query);
}

Status Channel::loseContact(uint32_t peer, int code) {
  Status lost = mpi_.check(code, concat("rank ", rank_, " cannot reach it"));
  peers_[peer].farewell = farewellOf(lost.message(), {});
  hasLeftovers_ = true;
  return note(mpi_.check(code, concat("it cannot reach rank ", peer)));
}

/// The first of a round is kept.
Status Channel::note(Status trouble) {
  if (trouble_.ok())
    trouble_ = std::move(trouble);
  return trouble_;
}

/// Whether what the peer has said lets this round succeed.
Status Channel::checkPeer(uint32_t peer) {
  const auto &[tally, takenCount, wanted, reports, farewell] = peers_[peer];
  if (!trouble_.ok() || (reports.empty() && !farewell))
    return trouble_;

  const Notice &word = reports.empty() ? *farewell : reports.front();
  isTroubleElsewhere_ = true;
  if (word.head.code != StatusCode::Ok)
    return trouble_ = Status(word.head.code, word.text).at(concat("rank ", peer));
  if (word.head.kind == Cancel)
    return trouble_ = {StatusCode::Cancelled, concat("rank ", peer, ": the call was cancelled")};
  if (farewell && !farewell->head.tally.answers(tally))
    return trouble_ = resourceFailure("rank ", peer, ": ", farewell->text);

  isTroubleElsewhere_ = false;
  if (!word.head.tally.answers(tally))
    trouble_ = badInput("it needs rank ", peer, " for an exchange, but that has ended its call; ",
                        kDifferentPaths);
  return trouble_;
}

Status Channel::checkPeers() {
  for (uint32_t peer = 0; peer < size(); ++peer)
    TEGULA_TRY(checkPeer(peer));
  return {};
}

Status Channel::settle(const Status &own) {
  std::unique_lock lock(*mutex_);
  noteUser();
  isSettling_ = true;
  Status outcome = left_.ok() ? endRound(own, lock) : left_;
  isSettling_ = false;
  interruption_ = nullptr;
  function_.clear();
  return outcome;
}

Status Channel::endRound(const Status &own, std::unique_lock<std::mutex> &lock) {
  // The channel's trouble comes back to it as the user's failure, or as a cancelled call.
  bool isOwn = trouble_.ok() || (!own.ok() && own.code() != StatusCode::Cancelled &&
                                 !own.message().ends_with(trouble_.message()));
  Status status = isOwn ? own : trouble_;
  Notice report{{Report, status.code(), !isOwn && isTroubleElsewhere_},
                function_,
                status.message().substr(0, kMostTextBytes)};
  for (uint32_t peer = 0; peer < size(); ++peer)
    report.head.balance += weightOf(rank_, peer) * peers_[peer].tally.sent -
                           weightOf(peer, rank_) * peers_[peer].tally.asked;
  for (uint32_t step = 1; step < size(); ++step) {
    uint32_t peer = (rank_ + step) % size();
    report.head.tally = peers_[peer].tally;
    if (!peers_[peer].farewell)
      tell(peer, report);
  }
  ++roundCount_;
  TEGULA_TRY(awaitReports(lock));

  std::vector<const Notice *> words;
  uint64_t sum = 0;
  Status unmatched;
  for (uint32_t peer = 0; peer < size(); ++peer) {
    const auto &[tally, takenCount, wanted, reports, farewell] = peers_[peer];
    words.push_back(peer == rank_ ? &report : reports.empty() ? &*farewell : &reports.front());
    sum += words.back()->head.balance;
    if (peer != rank_ && words.back()->head.tally != tally.mirrored())
      unmatched = badInput("it has made other exchanges than rank ", peer, "; ", kDifferentPaths);
  }
  Status verdict = verdictOf(words);

  clearAway(lock);
  // Only the two know which message was not asked for, so it takes another round to tell all.
  return verdict.ok() && sum != 0 ? endRound(unmatched, lock) : verdict;
}

Status Channel::awaitReports(std::unique_lock<std::mutex> &lock) {
  auto isSilent = [&](const Peer &peer) {
    return peer.reports.empty() && !peer.farewell && &peer != &peers_[rank_];
  };
  auto isNeeded = [&](const Outgoing &outgoing) { return !peers_[outgoing.peer].farewell; };

  Patience patience;
  DeadlockSearch search;
  std::optional<Clock::duration> deadline;
  while (true) {
    listen();
    auto silent = std::ranges::find_if(peers_, isSilent);
    if (silent == peers_.end() && std::ranges::none_of(outbox_, isNeeded))
      return {};

    if (auto peer = static_cast<uint32_t>(silent - peers_.begin()); peer < size()) {
      if (deadline && patience.waited() > *deadline)
        return giveUp(StatusCode::Cancelled,
                      concat("the call was cancelled, and rank ", peer, " did not answer"));
      auto ask = [&](Query query) {
        tell(peer, {{.kind = Inquiry, .round = roundCount_, .query = query}});
      };
      if (search.hasFound(patience, ask))
        return giveUp(StatusCode::BadInput,
                      concat("it waits for rank ", peer, ", which waits in another session or ",
                             "module; all must use them in the same order"));
    }

    lock.unlock();
    bool isCancelled = interruption_ && interruption_->shouldStop();
    patience.pause();
    lock.lock();
    // Another's failure cancels the call too, but then nobody asks to be let go.
    if (isCancelled && !deadline && !hasCancelledCall_) {
      deadline = patience.waited() + kGrace;
      for (uint32_t peer = 0; peer < size(); ++peer)
        if (isSilent(peers_[peer]))
          tell(peer, {{Cancel}});
    }
  }
}

Status Channel::giveUp(StatusCode code, const std::string &reason) {
  sayFarewell(reason + "; this one cannot be used again", /*isSudden=*/true);
  return {code, left_.message()};
}

/// Waits until MPI holds no message of the round.
void Channel::clearAway(std::unique_lock<std::mutex> &lock) {
  forgetWanted();
  for (uint32_t peer = 0; peer < size(); ++peer) {
    Peer &other = peers_[peer];
    if (other.reports.empty())
      continue;
    other.tally.asked = other.reports.front().head.tally.sent;
    other.reports.pop_front();
    for (; other.takenCount < other.tally.asked; ++other.takenCount)
      discardNext(peer, lock);
  }
  while (!open_.empty())
    drain(open_.front(), lock);

  trouble_ = {};
  isTroubleElsewhere_ = hasCancelledCall_ = false;
}

void Channel::discardNext(uint32_t peer, std::unique_lock<std::mutex> &lock) {
  const Peer &other = peers_[peer];
  Tally place{.asked = other.takenCount + 1};
  MpiLibrary::Envelope envelope;
  int isThere = 0;
  for (Patience patience; !isThere; pauseUnlocked(patience, lock)) {
    listen();
    if (other.farewell && !other.farewell->head.tally.answers(place)) {
      hasLeftovers_ = true;
      return;
    }
    if (int code = mpi_.probe(static_cast<int>(peer), mpi_.abi.anyTag, data_, &isThere, &envelope))
      (void)loseContact(peer, code);
  }

  // Without room the message is cut short, which is an error, but takes it all the same.
  Memory room;
  (void)room.reserve(mpi_.bytesOf(envelope));
  auto sizeBytes = static_cast<int>(std::min(room.size(), mpi_.bytesOf(envelope)));
  mpi_.receive(room.data(), sizeBytes, mpi_.abi.byte, static_cast<int>(peer), mpi_.tagOf(envelope),
               data_, &envelope);
}

void Channel::drain(uint32_t batch, std::unique_lock<std::mutex> &lock) {
  for (Patience patience; !batches_[batch].messages.empty(); pauseUnlocked(patience, lock)) {
    listen();
    (void)complete(batch);
  }
}

bool Channel::leave(std::string_view reason) {
  std::scoped_lock lock(*mutex_);
  if (interruption_ || isSettling_ || !open_.empty())
    return false;
  if (left_.ok())
    sayFarewell(reason, /*isSudden=*/false);
  return true;
}

/// A sudden one leaves all messages that are under way to themselves.
void Channel::sayFarewell(std::string_view reason, bool isSudden) {
  left_ = resourceFailure("rank ", rank_, ": ", reason);
  for (uint32_t peer = 0; peer < size(); ++peer)
    if (peer != rank_)
      tell(peer, farewellOf(std::string(reason), isSudden ? Tally() : peers_[peer].tally));
  forgetWanted();
  while (!open_.empty())
    (void)complete(open_.front());
  listen();
}

} // namespace tegula::runtime
