#include "compiler/verify/reference/team.h"

#include <condition_variable>
#include <map>
#include <thread>

using namespace mlir;
using tegula::runtime::Result;
using tegula::runtime::Status;

namespace tegula::reference {
namespace {

using format::ExchangeKind;

/// The threads' turns, and the pieces between them.
class Team {
public:
  /// A sender, a receiver, and how many pieces went that way before.
  using Address = std::tuple<uint32_t, uint32_t, uint64_t>;

  /// `count` elements of `row`, from `first` on.
  struct Piece {
    Operation *exchange;
    Tensor row;
    int64_t first;
    int64_t count;

    int64_t sizeBytes() const { return count * row.element().sizeBytes(); }
  };

  explicit Team(uint32_t size) : hasEnded_(size) {}

  void play(uint32_t rank, function_ref<Status()> work) {
    awaitTurn(rank);
    if (failure_.ok())
      if (Status status = work(); failure_.ok())
        failure_ = hasEnded_.size() > 1 ? status.at(runtime::concat("rank ", rank)) : status;
    hasEnded_[rank] = true;
    idleTurns_ = 0;
    passTurn();
  }

  void post(const Address &address, Piece piece) {
    mail_.emplace(address, std::move(piece));
    idleTurns_ = 0;
  }

  Result<Piece> take(const Address &address) {
    auto [sender, receiver, number] = address;
    while (!mail_.contains(address)) {
      if (++idleTurns_ > hasEnded_.size())
        return runtime::badInput("it waits for rank ", sender, " at an exchange that rank ", sender,
                                 " will never reach", kParted);
      passTurn();
      awaitTurn(receiver);
      TEGULA_TRY(failure_);
    }
    return std::move(mail_.extract(address).mapped());
  }

  Status outcome() const {
    if (!failure_.ok() || mail_.empty())
      return failure_;
    auto [sender, receiver, number] = mail_.begin()->first;
    return runtime::badInput("rank ", sender, " makes an exchange that rank ", receiver,
                             " does not", kParted);
  }

  static constexpr const char *kParted = "; the two have taken different paths through the program";

private:
  void awaitTurn(uint32_t rank) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return turn_ == rank; });
  }

  void passTurn() {
    std::scoped_lock lock(mutex_);
    for (size_t step = 0; step < hasEnded_.size() && (step == 0 || hasEnded_[turn_]); ++step)
      turn_ = (turn_ + 1) % hasEnded_.size();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  uint32_t turn_ = 0;

  // These belong to the one whose turn it is.
  std::vector<bool> hasEnded_;
  std::map<Address, Piece> mail_;
  /// Since anything last happened that may end a wait.
  size_t idleTurns_ = 0;
  Status failure_;
};

/// Whether the member at one place of a group sends to that at another, or at the same.
bool sends(ExchangeKind kind, size_t from, size_t to) {
  if (kind == ExchangeKind::Permute)
    return from == 0 && to == 1;
  return kind != ExchangeKind::Broadcast || from == 0;
}

class Player final : public Member {
public:
  Player(Team &team, uint32_t rank) : team_(team), rank_(rank) {}

  uint32_t rank() const override { return rank_; }

  Status execute(Operation *op, Scope &scope) override {
    if (auto rank = dyn_cast<tg::RankOp>(op)) {
      Tensor number(Element(rank.getType().getElementType()), {});
      number.store(0, Number::ofInteger(rank_));
      scope.set(rank, number);
    } else if (auto start = dyn_cast<tg::StartExchangeOp>(op)) {
      send(start, rowSentBy(start, scope));
    } else if (auto finish = dyn_cast<tg::FinishExchangeOp>(op)) {
      TEGULA_ASSIGN(scope.buffer(finish.getReceived()).content, receive(finish.getStart()));
    } else {
      auto exchange = cast<tg::ExchangeOp>(op);
      Tensor sent = scope.tensor(exchange.getSent());
      send(exchange, sent);
      TEGULA_ASSIGN(Tensor row, receive(op));
      Shape shape = sent.shape();
      if (exchangeKindNamed(exchange.getKind()) == ExchangeKind::Gather)
        shape.insert(shape.begin(), exchange.getGroupSize());
      scope.set(exchange, row.viewAs(sent.element(), shape));
    }
    return {};
  }

private:
  /// An exchange that is under way. With no sources, it gives one piece of zeros.
  struct Expected {
    Team::Piece own;
    std::vector<Team::Address> sources = {};
  };

  void send(auto op, const Tensor &row) {
    ExchangeKind kind = exchangeKindNamed(op.getKind());
    size_t size = op.getGroupSize();
    int64_t count = row.size() / format::piecesSent(kind, size);
    Expected expected{{op, row, 0, count}};

    for (ArrayRef<int32_t> rest = op.getGroups(); !rest.empty(); rest = rest.drop_front(size)) {
      for (size_t own = 0; own < size; ++own) {
        for (size_t other = 0; other < size && std::cmp_equal(rest[own], rank_); ++other) {
          auto peer = static_cast<uint32_t>(rest[other]);
          int64_t first = kind == ExchangeKind::AllToAll ? count * static_cast<int64_t>(other) : 0;
          if (sends(kind, own, other))
            team_.post({rank_, peer, sentCounts_[peer]++}, {op, row, first, count});
          if (sends(kind, other, own))
            expected.sources.emplace_back(peer, rank_, askedCounts_[peer]++);
        }
      }
    }
    expected_.insert_or_assign(op, std::move(expected));
  }

  Result<Tensor> receive(Operation *op) {
    auto [own, sources] = std::move(expected_.extract(op).mapped());
    std::vector<Team::Piece> pieces;
    for (const Team::Address &source : sources) {
      TEGULA_ASSIGN(Team::Piece piece, team_.take(source));
      uint32_t peer = std::get<0>(source);
      if (piece.exchange != op)
        return runtime::badInput("rank ", peer, " is at another exchange", Team::kParted);
      if (piece.sizeBytes() != own.sizeBytes())
        return runtime::badInput("it expected ", runtime::counted(own.sizeBytes(), "byte"),
                                 " from rank ", peer, ", which sent ", piece.sizeBytes(),
                                 "; the processes' tensors must have the same shapes");
      pieces.push_back(std::move(piece));
    }
    return pieces.empty() ? Tensor(own.row.element(), {own.count}) : join(pieces);
  }

  /// A buffer that was only filled has no type of its own, so those with errors decide it.
  static Tensor join(ArrayRef<Team::Piece> pieces) {
    const Team::Piece &model = *std::ranges::max_element(pieces, {}, [](const Team::Piece &piece) {
      return !piece.row.isExact() && !piece.row.isUndefined();
    });
    const Element &element = model.row.element();
    Tensor joined(element, {model.count * std::ssize(pieces)});
    int64_t next = 0;
    for (const Team::Piece &piece : pieces) {
      Tensor row = piece.row.viewAs(element, {std::ssize(piece.row.bytes()) / element.sizeBytes()});
      int64_t first = piece.first * piece.row.element().sizeBytes() / element.sizeBytes();
      for (int64_t offset = 0; offset < model.count; ++offset)
        joined.copyElement(next++, row, first + offset);
    }
    return joined;
  }

  Team &team_;
  uint32_t rank_;
  /// By peer.
  std::map<uint32_t, uint64_t> sentCounts_;
  std::map<uint32_t, uint64_t> askedCounts_;
  std::map<Operation *, Expected> expected_;
};

} // namespace

Status runTogether(uint32_t processCount, function_ref<Status(Member &)> work) {
  Team team(processCount);
  auto play = [&](uint32_t rank) {
    Player player(team, rank);
    team.play(rank, [&] { return work(player); });
  };
  std::vector<std::jthread> others;
  for (uint32_t rank = 1; rank < processCount; ++rank)
    others.emplace_back(play, rank);
  play(0);
  others.clear();
  return team.outcome();
}

Tensor rowSentBy(tg::StartExchangeOp start, const Scope &scope) {
  int64_t pieceBytes = scope.number(start.getPieceBytes()).integer;
  int64_t sizeBytes =
      pieceBytes * format::piecesSent(exchangeKindNamed(start.getKind()), start.getGroupSize());
  const std::optional<Tensor> &content = scope.buffer(start.getSent()).content;
  Element element = content && pieceBytes % content->element().sizeBytes() == 0
                        ? content->element()
                        : Element(IntegerType::get(start.getContext(), 8));
  Shape shape = {sizeBytes / element.sizeBytes()};
  return content ? content->viewAs(element, shape) : Tensor::undefined(element, shape);
}

} // namespace tegula::reference
