// The ways in which processes send each other bytes.
//
// An exchange does no arithmetic. A sum over processes is a gather, or an all-to-all, and then a
// kernel. So any reducer and any type works, the order of a sum is the program's and not the
// network's, and the sum fuses with what reads it.
//
// A *piece* is what one process sends to one other. All pieces of a group have the same size.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tegula::format {

/// The numbers are stored in modules.
enum class ExchangeKind : uint8_t {
  /// Each process is in one group. It sends one piece to all of the group, and receives all of
  /// theirs, its own too, in the group's order.
  Gather,
  /// Likewise, but it has a piece for each of the group, in the group's order.
  AllToAll,
  /// All of a group receive the piece of its first. A process in no group receives zeros.
  Broadcast,
  /// A group is a sender and a receiver, and no process is either twice. One that is no receiver
  /// receives zeros.
  Permute,
};

/// Indexed by kind.
constexpr std::array<std::string_view, 4> kExchangeNames = {"gather", "all_to_all", "broadcast",
                                                            "permute"};

constexpr uint32_t kMostProcesses = uint32_t{1} << 16;

constexpr uint32_t piecesSent(ExchangeKind kind, uint32_t groupSize) {
  return kind == ExchangeKind::AllToAll ? groupSize : 1;
}

constexpr uint32_t piecesReceived(ExchangeKind kind, uint32_t groupSize) {
  return kind == ExchangeKind::Gather || kind == ExchangeKind::AllToAll ? groupSize : 1;
}

} // namespace tegula::format
