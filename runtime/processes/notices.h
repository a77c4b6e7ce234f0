// What processes tell each other about their work, beside its data. channel.h says when.
#pragma once

#include "runtime/base/status.h"
#include "runtime/processes/deadlocks.h"

#include <span>

namespace tegula::runtime {

/// How many messages of data a process has sent to one other, and asked it for, since they met.
struct Tally {
  bool operator==(const Tally &) const = default;
  /// The other's, if the two agree.
  [[nodiscard]] Tally mirrored() const { return {asked, sent}; }
  /// Whether the other, whose tally this is, has done its part for all of `own`.
  [[nodiscard]] bool answers(const Tally &own) const {
    return sent >= own.asked && asked >= own.sent;
  }

  uint64_t sent = 0;
  uint64_t asked = 0;
};

struct Notice {
  enum class Kind : uint8_t {
    /// "I have ended this round."
    Report,
    /// "My caller has cancelled the round that I last reported."
    Cancel,
    /// "I have waited long for you."
    Inquiry,
    /// "I will take part in no more rounds."
    Farewell,
  };

  /// The part of a fixed size.
  struct Head {
    Kind kind;
    StatusCode code = StatusCode::Ok;
    /// Whether the round failed here only because of another process's notice.
    bool isConsequence = false;
    /// Towards the receiver. For an inquiry, up to the message that is waited for.
    Tally tally = {};
    /// For a report: a sum over all its tallies, such that those of all add up to zero if every
    /// message was asked for.
    uint64_t balance = 0;
    /// For an inquiry: the number of the round whose report is waited for, or zero.
    uint64_t round = 0;
    Query query = {};
    uint64_t functionBytes = 0;
  };

  [[nodiscard]] std::string encode() const;
  static Notice decode(std::string_view bytes);

  Head head;
  /// Empty if the round is no call.
  std::string function = {};
  /// A failure's message, or the reason for a farewell.
  std::string text = {};
};

/// A message's part in the sum of a report. The sender adds it, and the receiver subtracts it.
uint64_t weightOf(uint32_t from, uint32_t to);

/// How a round went, from the last word of every process, by rank: its report or its farewell.
Status verdictOf(std::span<const Notice *const> words);

} // namespace tegula::runtime
