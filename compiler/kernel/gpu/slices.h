// Slices of a matrix in shared memory, on their way to NVIDIA's tensor cores.
//
// A slice goes there in *chunks* of 16 bytes, by copies that pass no register and are awaited
// later. There is room for several, the *stages*, so that some arrive while one is multiplied. A
// matrix that is computed, or whose runs are not aligned, is stored element by element instead.
//
// A slice keeps the orientation that its matrix has in memory, since `tg.load_matrices` can turn
// it. That op reads the same chunk of eight neighbouring *runs*. The chunks of each run are rotated
// so that those eight lie in different banks, which needs no padding.
#pragma once

#include "compiler/kernel/gpu/tile_product.h"

namespace tegula::gpu {

constexpr int64_t kChunkBytes = 16;

/// One `tg.mma` adds to a *fragment* of sums, of which each thread of a warp has four: two
/// neighbours in row `lane / 4`, from column `lane % 4 * 2`, and those eight rows further down.
constexpr int64_t kFragmentRows = 16;
constexpr int64_t kFragmentColumns = 8;
constexpr int64_t kSumsInFragment = 4;

/// `min(size, most) - place`, as an i32: what is left from that place in a slice, which has room
/// for `most`. `size` is not negative.
mlir::Value countFrom(VectorBuilder &builder, Index place, Index size, int64_t most);

/// A loop that no later stage unrolls.
void rolledLoop(VectorBuilder &builder, Index count, llvm::function_ref<void(Index)> body);

struct SliceShape {
  /// A multiple of 16.
  int64_t lines = 0;
  /// A multiple of two chunks, which is what one multiplication takes.
  int64_t depth = 0;
  int64_t stages = 1;

  int64_t sizeBytes(mlir::Type factorType) const;
};

class Slices {
public:
  /// They lie at `offsetBytes` of the workgroup's pool. `isAlongDepth` is as in `Matrix`.
  Slices(Workgroup &workgroup, mlir::Type factorType, SliceShape shape, bool isAlongDepth,
         int64_t offsetBytes);

  /// The depth of one multiplication.
  int64_t stepDepth() const { return 2 * chunk_; }

  /// Starts to bring the part of `matrix` from that line and step to stage `turn % stages`. Steps
  /// past `depth` become zeros, and lines past the last anything. The slice starts within the
  /// matrix. It can be read after `tg.await_copies` and a barrier, and a barrier must come between
  /// the last read of its stage and this call.
  void bring(const Matrix &matrix, Index depth, Index firstLine, Index firstStep, Index turn);

  /// Four squares of 8 lines by one chunk of depth, one register of each for each thread: the first
  /// and second 8 lines at `step`, and then the same a chunk deeper. So they are the left factor of
  /// a `tg.mma`.
  Values loadLeft(Index turn, Index firstLine, Index step) const;
  /// The same squares, but both of the first 8 lines come first. So they are the right factors of
  /// two, each in the neighbouring registers that the hardware wants.
  Values loadRight(Index turn, Index firstLine, Index step) const;
  /// The same, but lines 0 to 3 of each square alternate with lines 4 to 7. Sums with such columns
  /// lie in the registers as a left factor of TF32 does.
  Values loadInterleavedRight(Index turn, Index firstLine, Index step) const;

private:
  /// The arguments of `bring`.
  struct Part {
    const Matrix &matrix;
    Index depth;
    Index firstLine;
    Index firstStep;
    Index turn;
  };

  bool isReadOneByOne() const;
  Index offsetOf(Index turn, Index line, Index step) const;
  std::pair<Index, Index> placeOf(Index element) const;
  Index chunkCount() const;
  Access sourceOf(const Part &part, Index chunk) const;
  mlir::Value bytesWithin(const Part &part, Index line, Index step) const;
  void copyChunk(const Part &part, Index chunk, bool isWhole);
  void copyChunks(const Part &part);
  void storeElements(const Part &part);
  mlir::Value paddedElement(const Part &part, Index number) const;
  Values loadSquares(Index turn, Index firstLine, Index step, bool isRight,
                     llvm::function_ref<Index(Index)> lineOf) const;

  Workgroup &workgroup_;
  VectorBuilder &builder_;
  mlir::Type factorType_;
  SliceShape shape_;
  bool isAlongDepth_;
  /// In elements.
  int64_t chunk_;
  int64_t runLength_;
  Buffer buffer_;
};

} // namespace tegula::gpu
