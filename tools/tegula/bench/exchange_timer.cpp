#include "tools/tegula/bench/exchange_timer.h"

#include "runtime/module/exchanges.h"
#include "runtime/processes/role.h"

namespace tegula::tool {

using namespace runtime;

size_t ExchangeTimer::rowOf(uint32_t number) {
  if (!rows_[number]) {
    const format::ExchangeT &described = *session_.variant().exchanges[number];
    Role role = roleIn(described, session_.communicator()->rank());
    rows_[number] = records_.size();
    records_.push_back({{number, nameOfExchange(session_.variant(), number),
                         format::kExchangeNames[described.kind], described.name},
                        role.targets.size(),
                        role.sources.size()});
  }
  return *rows_[number];
}

Status ExchangeTimer::start(const Exchange &exchange) {
  TimedExchange event{rowOf(exchange.number)};
  while (std::ranges::count(underWay_, event.track, &TimedExchange::track) != 0)
    ++event.track;
  event.sentBytes = exchange.pieceBytes * records_[event.row].targetCount;
  event.receivedBytes = exchange.pieceBytes * records_[event.row].sourceCount;

  event.start = stopwatch_.seconds();
  TEGULA_TRY(session_.exchanger()->start(exchange));
  event.started = stopwatch_.seconds();
  underWay_.push_back(event);
  return {};
}

/// A GPU would put off the wait too, until the next launch.
Status ExchangeTimer::finish(uint32_t number) {
  auto event = std::ranges::find(underWay_, rowOf(number), &TimedExchange::row);
  event->finish = stopwatch_.seconds();
  TEGULA_TRY(session_.exchanger()->finish(number));
  TEGULA_TRY(session_.launcher().finish());
  event->finished = stopwatch_.seconds();

  ExchangeRow &row = records_[event->row].row;
  row.count += 1;
  row.sentBytes += static_cast<double>(event->sentBytes);
  row.receivedBytes += static_cast<double>(event->receivedBytes);
  row.seconds += event->finished - event->start;
  row.waitedSeconds += (event->started - event->start) + (event->finished - event->finish);
  events_.push_back(*event);
  underWay_.erase(event);
  return {};
}

void ExchangeTimer::noteLaunch(size_t dispatch) {
  for (const TimedExchange &event : underWay_)
    records_[event.row].row.overlapped.insert(dispatch);
}

Result<std::vector<ExchangeRow>> ExchangeTimer::rows(double callCount) const {
  std::vector<ExchangeRow> rows;
  if (rows_.empty())
    return rows;

  std::vector<double> ownWaits(rows_.size());
  for (const Record &record : records_) {
    ExchangeRow &row = rows.emplace_back(record.row);
    for (double *total :
         {&row.count, &row.sentBytes, &row.receivedBytes, &row.seconds, &row.waitedSeconds})
      *total /= callCount;
    ownWaits[row.number] = row.waitedSeconds;
  }

  std::vector<double> allWaits(ownWaits.size() * session_.communicator()->size());
  TEGULA_TRY(session_.communicator()->gatherInto(std::as_bytes(std::span(ownWaits)),
                                                 std::as_writable_bytes(std::span(allWaits))));
  for (ExchangeRow &row : rows)
    for (size_t index = row.number; index < allWaits.size(); index += ownWaits.size())
      row.mostWaitedSeconds = std::max(row.mostWaitedSeconds, allWaits[index]);
  return rows;
}

} // namespace tegula::tool
