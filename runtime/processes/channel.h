// Messages among a set of processes, in rounds that fail in all of them or in none.
//
// MPI's collectives cannot be given up, and do not notice that their callers disagree. So data goes
// from point to point, and a receiver takes a message only once it has seen that it is the expected
// one. Each byte crosses the network once, and all messages of an exchange travel at the same time.
//
// A *round* is a call of a function. A process that ends one, well or not, sends each other a
// *report*, on a second communicator, and waits for all of theirs. A report of a failure stops
// whoever still works or waits. Reports count the messages of data, so that each can then take
// those that it had not asked for. The next round finds nothing left over.
//
// A process that is done with a channel says *farewell*, and waits for nobody.
#pragma once

#include "runtime/base/interruption.h"
#include "runtime/processes/mpi_library.h"
#include "runtime/processes/notices.h"

#include <deque>
#include <list>
#include <mutex>

namespace tegula::runtime {

/// One thread at a time uses it, but any may call `tend` and `leave`.
class Channel {
public:
  using Handle = MpiLibrary::Handle;

  /// It takes over two communicators of the same processes. `mutex` guards its calls of MPI.
  Channel(const MpiLibrary &mpi, Handle data, Handle notices, std::shared_ptr<std::mutex> mutex);

  [[nodiscard]] uint32_t rank() const { return rank_; }
  [[nodiscard]] uint32_t size() const { return peers_.size(); }
  /// To make other channels from.
  [[nodiscard]] Handle communicator() const { return data_; }

  /// Names the round, and lets `interruption` end its waits. A round needs none of this.
  void begin(std::string_view function, Interruption &interruption);

  /// These start messages to and from another process, which starts its side in the same order and
  /// with the same `batch`. The memory is in use until `wait` succeeds, or `settle` returns.
  Status send(uint32_t batch, uint32_t to, Bytes bytes);
  Status receive(uint32_t batch, uint32_t from, std::span<std::byte> bytes);

  /// Lets MPI work, and gives the bytes that are still under way.
  Result<uint64_t> advance();
  Status wait(uint32_t batch);

  /// Ends the round, with the same outcome in all processes.
  Status settle(const Status &own);

  /// `reason` is what the others' rounds will fail with. False in the middle of a round.
  bool leave(std::string_view reason);

  enum class Activity : uint8_t {
    /// Between rounds, or in one with nothing to move.
    Resting,
    Moving,
    /// It has left, and the others have not.
    Leaving,
    /// All have left, and MPI holds nothing of it.
    Closed,
  };
  /// For another thread than its user, who may be in a kernel: lets MPI work, and cancels a call
  /// that has failed elsewhere.
  Activity tend();

private:
  struct Message {
    uint32_t peer;
    /// Its side of the tally counts this message, and the other is zero.
    Tally place;
    std::span<std::byte> bytes;
    /// Of the whole of which it is a part.
    uint64_t pieceBytes;
    /// None while it is asked for and not yet taken.
    std::optional<Handle> request = std::nullopt;
  };

  struct Batch {
    std::vector<Message> messages;
    /// So many of the first are complete.
    size_t doneCount = 0;
  };

  struct Peer {
    /// This process's, towards the peer.
    Tally tally;
    uint64_t takenCount = 0;
    /// The messages that are asked for and not yet taken, as a batch and a place in it.
    std::deque<std::pair<uint32_t, size_t>> wanted;
    /// A quick peer may already have sent that of the next round.
    std::deque<Notice> reports;
    std::optional<Notice> farewell;
  };

  struct Outgoing {
    Handle request;
    uint32_t peer;
    std::string bytes;
  };

  // channel.cpp: data. All that follows needs the lock.
  Status start(uint32_t batch, uint32_t peer, std::span<std::byte> bytes, bool isSent);
  void add(uint32_t batch, const Message &message);
  Status takeArrivals();
  Status take(uint32_t peer, const MpiLibrary::Envelope &envelope);
  Status complete(uint32_t batch);
  Status completeAll();
  Status await(uint32_t batch, std::unique_lock<std::mutex> &lock);
  void forgetWanted();

  // rounds.cpp: notices.
  void tell(uint32_t peer, const Notice &notice);
  void listen();
  void hear(uint32_t peer, Notice notice);
  void answer(uint32_t peer, const Notice::Head &inquiry);
  Status loseContact(uint32_t peer, int code);
  Status checkPeers();
  Status checkPeer(uint32_t peer);
  Status note(Status trouble);
  void noteUser();
  Status endRound(const Status &own, std::unique_lock<std::mutex> &lock);
  Status awaitReports(std::unique_lock<std::mutex> &lock);
  Status giveUp(StatusCode code, const std::string &reason);
  void clearAway(std::unique_lock<std::mutex> &lock);
  void discardNext(uint32_t peer, std::unique_lock<std::mutex> &lock);
  void drain(uint32_t batch, std::unique_lock<std::mutex> &lock);
  void sayFarewell(std::string_view reason, bool isSudden);

  /// Large pieces go in parts of this size, and a last one that is smaller. MPI counts in an `int`,
  /// and a process must find room for a part that it did not ask for.
  static constexpr size_t kPartBytes = size_t{64} << 20;

  static constexpr const char *kDifferentPaths =
      "the two have taken different paths through the program";

  const MpiLibrary &mpi_;
  Handle data_;
  Handle notices_;
  std::shared_ptr<std::mutex> mutex_;
  uint32_t rank_ = 0;
  std::vector<Peer> peers_;

  std::vector<Batch> batches_;
  /// The batches that have messages, the oldest first.
  std::vector<uint32_t> open_;
  uint64_t movingBytes_ = 0;
  /// Notices that MPI still reads.
  std::list<Outgoing> outbox_;

  std::string function_;
  Interruption *interruption_ = nullptr;
  /// Why the round cannot succeed, if the channel has found that.
  Status trouble_;
  bool isTroubleElsewhere_ = false;
  bool hasCancelledCall_ = false;
  bool isSettling_ = false;
  bool isWaiting_ = false;
  /// How many rounds it has reported.
  uint64_t roundCount_ = 0;
  /// The thread that used it last, and whether any other has.
  std::thread::id user_ = std::this_thread::get_id();
  bool hasHadOtherUsers_ = false;

  /// What any use fails with once it has left.
  Status left_;
  /// With messages that will never be received, its communicators must not be used anew.
  bool hasLeftovers_ = false;
  bool isClosed_ = false;
};

} // namespace tegula::runtime
