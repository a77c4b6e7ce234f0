// RUN: tegula compile %s --target=x86-64-v3 --compile-to=kernel -o - | FileCheck %s --check-prefix=AVX2
// RUN: tegula compile %s --target=x86-64-v4 --compile-to=kernel -o - | FileCheck %s --check-prefix=AVX512

// Six rows of two vectors, and twelve of two where there are twice the registers.
// AVX2: %{{.*}}:12 = scf.for {{.*}} -> (vector<8xf32>,
// AVX2-COUNT-12: math.fma
// AVX512: %{{.*}}:24 = scf.for {{.*}} -> (vector<16xf32>,
// AVX512-COUNT-24: math.fma
func.func @general(%x: tensor<96x64xf32>, %w: tensor<64x256xf32>) -> tensor<96x256xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<96x64xf32>, tensor<64x256xf32>) -> tensor<96x256xf32>
  return %y : tensor<96x256xf32>
}

// One row reads eight vectors at once.
// AVX2: %{{.*}}:8 = scf.for {{.*}} -> (vector<8xf32>,
// AVX512: %{{.*}}:8 = scf.for {{.*}} -> (vector<16xf32>,
func.func @one_row(%x: tensor<1x64xf32>, %w: tensor<64x256xf32>) -> tensor<1x256xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<1x64xf32>, tensor<64x256xf32>) -> tensor<1x256xf32>
  return %y : tensor<1x256xf32>
}

// Rows that are 4 KiB apart share a set of the cache, so no more than seven are read at once.
// AVX2: %{{.*}}:12 = scf.for {{.*}} -> (vector<8xf32>,
// AVX512: %{{.*}}:14 = scf.for {{.*}} -> (vector<16xf32>,
func.func @crowded(%x: tensor<84x1024xf32>, %w: tensor<1024x256xf32>) -> tensor<84x256xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<84x1024xf32>, tensor<1024x256xf32>) -> tensor<84x256xf32>
  return %y : tensor<84x256xf32>
}
