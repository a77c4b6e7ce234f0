#include "runtime/processes/notices.h"

#include "format/preamble.h"

#include <algorithm>
#include <cstring>

namespace tegula::runtime {

std::string Notice::encode() const {
  Head sized = head;
  sized.functionBytes = function.size();
  return concat(std::string_view(reinterpret_cast<const char *>(&sized), sizeof(Head)), function,
                text);
}

Notice Notice::decode(std::string_view bytes) {
  Notice notice{};
  std::memcpy(&notice.head, bytes.data(), sizeof(Head));
  notice.function = bytes.substr(sizeof(Head), notice.head.functionBytes);
  notice.text = bytes.substr(sizeof(Head) + notice.function.size());
  return notice;
}

uint64_t weightOf(uint32_t from, uint32_t to) {
  std::array pair = {from, to};
  return format::checksumOf(std::as_bytes(std::span(pair))) | 1;
}

Status verdictOf(std::span<const Notice *const> words) {
  auto failureOf = [&](size_t rank) {
    return Status(words[rank]->head.code, concat("rank ", rank, ": ", words[rank]->text));
  };

  // No rank is to blame for what all have. So to agree on an outcome again does not change it.
  auto isAsFirst = [&](const Notice *word) {
    return word->head.code == words.front()->head.code && word->text == words.front()->text;
  };
  bool isCommon = std::ranges::all_of(words, isAsFirst);

  // Whatever else went wrong follows from this.
  std::optional<size_t> caller;
  for (size_t rank = 0; rank < words.size(); ++rank) {
    const std::string &function = words[rank]->function;
    if (function.empty())
      continue;
    caller = caller.value_or(rank);
    if (const std::string &first = words[*caller]->function; function != first)
      return badInput("rank ", rank, ": it called function ", function, ", but rank ", *caller,
                      " called ", first);
  }

  if (isCommon && words.front()->head.code != StatusCode::Ok)
    return {words.front()->head.code, words.front()->text};

  std::optional<size_t> stopped;
  for (size_t rank = 0; rank < words.size(); ++rank) {
    const Notice::Head &head = words[rank]->head;
    if (head.code != StatusCode::Ok && !head.isConsequence)
      return failureOf(rank);
    if (head.code != StatusCode::Ok)
      stopped = stopped.value_or(rank);
  }
  // Such a failure repeats its cause, with the rank.
  return stopped ? Status(words[*stopped]->head.code, words[*stopped]->text) : Status();
}

} // namespace tegula::runtime
