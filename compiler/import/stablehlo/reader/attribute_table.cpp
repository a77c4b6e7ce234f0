#include "compiler/import/stablehlo/reader/attribute_table.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>
#include <mlir/IR/TypeRange.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

struct Row {
  StringRef mnemonic;
  StringRef entries;
};

// A field is a list of integers unless it says otherwise.
constexpr Row kStructures[] = {
    {"block_scaling_config", "lhs:tensor_block_scaling_config rhs:tensor_block_scaling_config"},
    {"channel_handle", "handle:integer type:integer"},
    {"conv", "input_batch_dimension:integer input_feature_dimension:integer "
             "input_spatial_dimensions kernel_input_feature_dimension:integer "
             "kernel_output_feature_dimension:integer kernel_spatial_dimensions "
             "output_batch_dimension:integer output_feature_dimension:integer "
             "output_spatial_dimensions"},
    {"dot", "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions "
            "rhs_contracting_dimensions"},
    {"dot_algorithm", "lhs_precision_type:type rhs_precision_type:type accumulation_type:type "
                      "lhs_component_count:integer rhs_component_count:integer "
                      "num_primitive_operations:integer allow_imprecise_accumulation:boolean"},
    {"gather", "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims "
               "start_index_map index_vector_dim:integer"},
    {"output_operand_alias", "output_tuple_indices operand_index:integer operand_tuple_indices"},
    {"ragged_dot", "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions "
                   "rhs_contracting_dimensions lhs_ragged_dimensions rhs_group_dimensions"},
    {"result_accuracy", "atol:float rtol:float ulps:integer mode:attribute"},
    {"scatter", "update_window_dims inserted_window_dims input_batching_dims "
                "scatter_indices_batching_dims scatter_dims_to_operand_dims "
                "index_vector_dim:integer"},
    {"sparsity_config", "lhs:tensor_sparsity_config rhs:tensor_sparsity_config"},
    {"tensor_block_scaling_config",
     "scale_idx:integer zero_idx:integer? strides steps block_sizes"},
    {"tensor_sparsity_config",
     "num_non_zero:integer block_size:integer dimension:integer stride:integer idx:integer"},
};

constexpr Row kEnumerations[] = {
    {"comparison_direction", "EQ NE GE GT LE LT"},
    {"comparison_type", "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED"},
    {"fft_type", "FFT IFFT RFFT IRFFT"},
    {"precision", "DEFAULT HIGH HIGHEST"},
    {"result_accuracy_mode", "DEFAULT HIGHEST TOLERANCE"},
    {"rng_algorithm", "DEFAULT THREE_FRY PHILOX"},
    {"rng_distribution", "INVALID UNIFORM NORMAL"},
    {"transpose", "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"},
};

SmallVector<StringRef> entriesOf(ArrayRef<Row> rows, StringRef mnemonic) {
  for (const Row &row : rows)
    if (row.mnemonic == mnemonic)
      return llvm::to_vector(llvm::split(row.entries, ' '));
  return {};
}

} // namespace

SmallVector<FieldSpec> structureFields(StringRef mnemonic) {
  SmallVector<FieldSpec> fields;
  for (StringRef entry : entriesOf(kStructures, mnemonic)) {
    auto [name, kind] = entry.split(':');
    fields.push_back({name,
                      llvm::StringSwitch<FieldKind>(kind)
                          .Case("", FieldKind::List)
                          .Case("integer", FieldKind::Integer)
                          .Case("integer?", FieldKind::OptionalInteger)
                          .Case("boolean", FieldKind::Boolean)
                          .Case("float", FieldKind::Float)
                          .Case("type", FieldKind::Type)
                          .Case("attribute", FieldKind::Attribute)
                          .Default(FieldKind::OptionalStructure),
                      kind});
  }
  return fields;
}

SmallVector<StringRef> enumerationCases(StringRef mnemonic) {
  return entriesOf(kEnumerations, mnemonic);
}

RankedTensorType tokenType(MLIRContext *context) {
  return RankedTensorType::get({0}, IntegerType::get(context, 1));
}

Type futureType(MLIRContext *context, TypeRange values) {
  return values.size() == 1 ? values.front() : TupleType::get(context, values);
}

} // namespace tegula::stablehlo
