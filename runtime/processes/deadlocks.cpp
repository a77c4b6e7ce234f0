#include "runtime/processes/deadlocks.h"

#include <mutex>
#include <unistd.h>
#include <vector>

namespace tegula::runtime {
namespace {

/// A guess.
constexpr std::chrono::seconds kOld{3};

struct LeftQuery {
  std::thread::id thread;
  Query query;
  Clock::time_point time;
};

struct LeftQueries {
  std::mutex mutex;
  std::vector<LeftQuery> list;
};

/// Threads may use it while the process exits.
LeftQueries &leftQueries() {
  static auto *queries = new LeftQueries;
  return *queries;
}

} // namespace

void leaveQueryFor(std::thread::id thread, Query query) {
  auto &[mutex, list] = leftQueries();
  std::scoped_lock lock(mutex);
  Clock::time_point now = Clock::now();
  std::erase_if(list, [&](const LeftQuery &left) { return now - left.time > kOld; });
  list.push_back({thread, query, now});
}

bool DeadlockSearch::look(Clock::duration waited, const std::function<void(Query)> &send) {
  Clock::time_point start = Clock::now() - waited;
  if (waited >= nextQuery_) {
    if (token_ == 0 && getentropy(&token_, sizeof(token_)) != 0)
      token_ = start.time_since_epoch().count();
    send({token_, waited >= kOld});
    nextQuery_ = waited + kBetweenQueries;
  }

  std::vector<Query> own;
  {
    auto &[mutex, list] = leftQueries();
    std::scoped_lock lock(mutex);
    std::erase_if(list, [&](const LeftQuery &left) {
      if (left.thread != std::this_thread::get_id())
        return false;
      // What came before this wait may have been answered since.
      if (left.time > start)
        own.push_back(left.query);
      return true;
    });
  }
  for (const Query &query : own) {
    if (query.token == token_)
      return true;
    send(query);
  }
  return false;
}

} // namespace tegula::runtime
