// Dense factorizations of stacks of real or complex matrices, in the forms that LAPACK gives.
//
// They are made of the graph form's ordinary ops, so they are fused, planned and compiled for every
// target like the rest of a program. A status is an i32 for each matrix, and is 0 on success.
#pragma once

#include "compiler/import/builder/linear_algebra/matrices.h"

namespace tegula::building::linear_algebra {

// elimination.cpp

struct Cholesky {
  /// The upper triangular R with R^H R = A.
  Tensor factor;
  Tensor status;
};

/// Reads only the upper triangle.
Cholesky factorCholesky(GraphBuilder &builder, const Tensor &matrices);

struct Triangle {
  bool isLower;
  bool hasUnitDiagonal;
};

/// The X with A X = B. Reads only the given triangle of A.
Tensor solveTriangular(GraphBuilder &builder, const Tensor &matrices, Triangle triangle,
                       const Tensor &rightSides);

struct LowerUpper {
  /// U, and below its diagonal L, whose own diagonal is all ones.
  Tensor factors;
  /// The row that each step exchanged with its own, counted from 0, as i32.
  Tensor pivots;
  Tensor status;
};

LowerUpper factorLowerUpper(GraphBuilder &builder, const Tensor &matrices);

/// The order in which the exchanges of `pivots` leave that many rows.
Tensor permutationOf(GraphBuilder &builder, const Tensor &pivots, Size rows);

// householder.cpp

/// A = Q R, where Q is a product of reflections I - tau v v^H.
struct Reflections {
  /// R, and below its diagonal the vectors v, each without its leading 1.
  Tensor factors;
  Tensor taus;
};

Reflections factorOrthogonal(GraphBuilder &builder, const Tensor &matrices);

/// Q times `matrices`.
Tensor applyReflections(GraphBuilder &builder, const Reflections &reflections,
                        const Tensor &matrices);

// jacobi.cpp

struct Eigensystem {
  /// In ascending order.
  Tensor values;
  /// In columns.
  Tensor vectors;
  Tensor status;
};

/// Of Hermitian matrices. Reads only the upper triangle.
Eigensystem findEigensystem(GraphBuilder &builder, const Tensor &matrices);

/// A = left * diag(values) * right^H
struct SingularSystem {
  /// In descending order.
  Tensor values;
  Tensor left;
  Tensor right;
  Tensor status;
};

/// How many singular vectors are wanted: none, one for each value, or two square matrices of them.
enum class Vectors : uint8_t { None, Reduced, Full };

SingularSystem findSingularSystem(GraphBuilder &builder, const Tensor &matrices, Vectors vectors);

} // namespace tegula::building::linear_algebra
