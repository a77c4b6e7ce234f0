// A way from a GPU's memory straight to the GPUs of other processes. cuda/nccl.h has the only one.
//
// Its work runs beside the kernels, and the two wait for each other on the GPU. So the host never
// has to wait, but a piece that no peer takes would hold up the GPU for ever. Only `disconnect`
// ends that, and therefore nothing here blocks: the caller polls, and watches the peers meanwhile.
#pragma once

#include "runtime/base/tensor_type.h"

#include <array>
#include <functional>

namespace tegula::runtime {

class GpuLink {
public:
  /// Tells apart all the GPUs in the world.
  using Identity = std::array<std::byte, 16>;
  /// What processes need in order to find each other.
  using Invitation = std::array<std::byte, 128>;
  /// Is called between two polls. Its failure ends the wait.
  using Watch = std::function<Status()>;

  struct Piece {
    uint32_t peer;
    Bytes bytes;
  };

  virtual ~GpuLink() = default;

  [[nodiscard]] virtual Identity identity() const = 0;

  /// One process makes it, for one `connect` of all. Each must have a GPU of its own.
  virtual Result<Invitation> invite() = 0;
  virtual Status connect(const Invitation &invitation, uint32_t rank, uint32_t processCount,
                         const Watch &watch) = 0;
  /// Gives up all that is under way, and returns when its memory is no longer used.
  virtual void disconnect() = 0;

  /// Moves the pieces once the kernels that the GPU has been given are done. Each peer must start
  /// its side in the same order, with the same sizes. None is empty. `number` names the batch.
  virtual Status start(uint32_t number, std::span<const Piece> sent,
                       std::span<const Piece> received, const Watch &watch) = 0;
  /// The kernels that the GPU is given from now on wait for the last batch of that number.
  virtual Status join(uint32_t number) = 0;
  /// The host waits for it.
  virtual Status await(uint32_t number, const Watch &watch) = 0;
};

} // namespace tegula::runtime
