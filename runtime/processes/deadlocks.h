// Finds processes that wait for each other in a circle, by the method of Chandy, Misra and Haas.
//
// A thread that has waited long sends a *query* to the process that it waits for. If the thread
// that owes the answer there is waiting too, it passes the query on. One that comes back has found
// a deadlock. The circle may go through several channels, as when one process calls one module and
// the other another.
#pragma once

#include "runtime/processes/patience.h"

#include <functional>

namespace tegula::runtime {

struct Query {
  /// Of the wait that sent it first, and like no other.
  uint64_t token = 0;
  /// Whether that has lasted so long that a channel which is not in use will hardly be taken up by
  /// a thread other than its present user.
  bool isOld = false;
};

/// For the thread that owes an answer. It is dropped unless that thread is waiting.
void leaveQueryFor(std::thread::id thread, Query query);

/// One wait's part in the search.
class DeadlockSearch {
public:
  /// Between polls. `send` takes a query to the process that is waited for.
  bool hasFound(const Patience &patience, const auto &send) {
    return patience.waited() >= kBetweenQueries && look(patience.waited(), send);
  }

private:
  /// A guess: long enough that a sound program sends few.
  static constexpr std::chrono::seconds kBetweenQueries{1};

  bool look(Clock::duration waited, const std::function<void(Query)> &send);

  uint64_t token_ = 0;
  Clock::duration nextQuery_ = {};
};

} // namespace tegula::runtime
