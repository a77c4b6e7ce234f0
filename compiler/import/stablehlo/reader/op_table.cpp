#include "compiler/import/stablehlo/reader/op_table.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSwitch.h>

#include <vector>

using llvm::ArrayRef;
using llvm::StringRef;

namespace tegula::stablehlo {
namespace {

struct Row {
  /// Ops that differ only in name share a row.
  StringRef names;
  /// Operands, results and regions. `2+` is two or more.
  StringRef counts;
  /// Each is `name:kind`, then `?` if optional, then any `=keyword`. One that was added later is
  /// optional too, and has as many `!` as its revision.
  StringRef attributes = "";
};

constexpr Row kStablehloRows[] = {
    {"abs ceil convert count_leading_zeros floor imag is_finite negate not popcnt real "
     "round_nearest_afz round_nearest_even sign uniform_dequantize uniform_quantize "
     "bitcast_convert reshape async_done",
     "1 1 0"},
    {"cbrt cosine exp2 exponential exponential_minus_one log log2 log_plus_one logistic rsqrt sine "
     "sqrt tan tanh",
     "1 1 0", "result_accuracy:result_accuracy?"},
    {"add and atan2 complex divide maximum minimum multiply or power remainder shift_left "
     "shift_right_arithmetic shift_right_logical subtract xor dynamic_reshape",
     "2 1 0"},
    {"clamp fma select", "3 1 0"},
    {"compare", "2 1 0", "comparison_direction:string compare_type:string?"},
    {"reduce_precision", "1 1 0", "exponent_bits:integer mantissa_bits:integer"},

    {"constant", "0 1 0", "value:tensor"},
    {"iota", "0 1 0", "iota_dimension:integer=dim"},
    {"dynamic_iota", "1 1 0", "iota_dimension:integer=dim"},
    {"rng", "3 1 0", "rng_distribution:string=distribution"},
    {"rng_bit_generator", "1 2 0", "rng_algorithm:string=algorithm"},

    {"broadcast", "1 1 0", "broadcast_sizes:list=sizes"},
    {"broadcast_in_dim", "1 1 0", "broadcast_dimensions:list=dims"},
    {"dynamic_broadcast_in_dim", "2 1 0",
     "broadcast_dimensions:list=dims known_expanding_dimensions:list? "
     "known_nonexpanding_dimensions:list?"},
    {"concatenate", "1+ 1 0", "dimension:integer=dim"},
    {"pad", "2 1 0",
     "edge_padding_low:list=low edge_padding_high:list=high interior_padding:list=interior"},
    {"dynamic_pad", "5 1 0"},
    {"reverse", "1 1 0", "dimensions:list=dims"},
    {"transpose", "1 1 0", "permutation:list=dims"},
    {"slice", "1 1 0", "start_indices:list limit_indices:list strides:list"},
    {"dynamic_slice", "1+ 1 0", "slice_sizes:list=sizes"},
    {"real_dynamic_slice", "4 1 0"},
    {"dynamic_update_slice", "2+ 1 0"},
    {"get_dimension_size", "1 1 0", "dimension:integer=dim"},
    {"set_dimension_size", "2 1 0", "dimension:integer=dim"},
    {"gather", "2 1 0", "dimension_numbers:gather slice_sizes:list indices_are_sorted:boolean?"},
    {"dynamic_gather", "3 1 0", "dimension_numbers:gather indices_are_sorted:boolean?"},
    {"torch_index_select", "2 1 0", "dim:integer batch_dims:integer"},
    {"scatter", "3+ 1+ 1",
     "scatter_dimension_numbers:scatter indices_are_sorted:boolean? unique_indices:boolean?"},

    {"map", "1+ 1 1", "dimensions:list"},
    {"reduce", "2+ 1+ 1", "dimensions:list=dimensions"},
    {"reduce_window", "2+ 1+ 1",
     "window_dimensions:list window_strides:list? base_dilations:list? window_dilations:list? "
     "padding:tensor?"},
    {"select_and_scatter", "3 1 2", "window_dimensions:list? window_strides:list? padding:tensor?"},
    {"sort", "1+ 1+ 1", "dimension:integer? is_stable:boolean?"},

    {"dot", "2 1 0", "precision_config:array?=precision"},
    {"dot_general", "2+ 1 0",
     "dot_dimension_numbers:dot precision_config:array?=precision "
     "algorithm:dot_algorithm!=algorithm block_scaling_config:block_scaling_config!! "
     "sparsity_config:sparsity_config!!"},
    {"einsum", "2 1 0", "einsum_config:string=config"},
    {"unary_einsum", "1 1 0", "einsum_config:string=config"},
    {"convolution", "2 1 0",
     "dimension_numbers:conv=dim_numbers window_strides:list?=stride padding:tensor?=pad "
     "lhs_dilation:list?=lhs_dilate rhs_dilation:list?=rhs_dilate window_reversal:flags?=reverse "
     "feature_group_count:integer batch_group_count:integer precision_config:array?"},
    {"dynamic_conv", "3 1 0",
     "dimension_numbers:conv window_strides:list? lhs_dilation:list? rhs_dilation:list? "
     "window_reversal:flags? feature_group_count:integer batch_group_count:integer "
     "precision_config:array?"},
    {"cholesky", "1 1 0", "lower:boolean?=lower"},
    {"triangular_solve", "2 1 0",
     "left_side:boolean lower:boolean unit_diagonal:boolean transpose_a:string"},
    {"fft", "1 1 0", "fft_type:string=type fft_length:list=length"},
    {"batch_norm_grad", "5 3 0", "epsilon:any feature_index:integer"},
    {"batch_norm_inference", "5 1 0", "epsilon:any feature_index:integer"},
    {"batch_norm_training", "3 3 0", "epsilon:any feature_index:integer"},

    {"if", "1 0+ 2"},
    {"case", "1 0+ 1+"},
    {"while", "0+ 0+ 2"},
    {"return", "0+ 0 0"},
    {"optimization_barrier", "0+ 0+ 0"},
    {"tuple after_all", "0+ 1 0"},
    {"get_tuple_element", "1 1 0", "index:integer"},
    {"composite", "0+ 0+ 0+",
     "name:string composite_attributes:any? decomposition:symbol version:integer?"},
    {"custom_call", "0+ 0+ 0",
     "call_target_name:string has_side_effect:boolean? backend_config:any? api_version:integer? "
     "called_computations:symbols? operand_layouts:array? result_layouts:array? "
     "output_operand_aliases:array? result_tilings:array!"},

    {"create_token partition_id replica_id", "0 1 0"},
    {"async_start", "0+ 1 1"},
    {"infeed", "1 1+ 0", "infeed_config:string? layout:array?"},
    {"outfeed", "1+ 1 0", "outfeed_config:string?"},
    {"send", "1+ 1 0",
     "channel_handle:channel_handle is_host_transfer:boolean? source_target_pairs:tensor!"},
    {"recv", "1 1+ 0",
     "channel_handle:channel_handle is_host_transfer:boolean? source_target_pairs:tensor!"},
    {"all_gather", "1+ 1+ 0",
     "all_gather_dim:integer replica_groups:any channel_handle:channel_handle? "
     "use_global_device_ids:unit?"},
    {"all_reduce", "1+ 1+ 1",
     "replica_groups:any channel_handle:channel_handle? use_global_device_ids:unit?"},
    {"all_to_all", "1+ 1+ 0",
     "split_dimension:integer concat_dimension:integer split_count:integer replica_groups:any "
     "channel_handle:channel_handle?"},
    {"reduce_scatter", "1 1 1",
     "scatter_dimension:integer replica_groups:any channel_handle:channel_handle? "
     "use_global_device_ids:unit?"},
    {"collective_broadcast", "1+ 1+ 0",
     "replica_groups:any channel_handle:channel_handle? has_dynamic_root:unit!"},
    {"collective_reduce", "1+ 1+ 1",
     "replica_groups:any channel_handle:channel_handle? use_global_device_ids:unit? "
     "has_dynamic_root:unit?"},
    {"collective_permute", "1 1 0", "source_target_pairs:tensor channel_handle:channel_handle?"},
    {"cross-replica-sum", "1 1 0", "replica_groups:any"},
};

constexpr Row kChloRows[] = {
    {"_asin_acos_kernel acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv "
     "erfc is_inf is_neg_inf is_pos_inf lgamma sinh square tan",
     "1 1 0"},
    {"mulhi next_after polygamma zeta", "2 1 0"},
    {"broadcast_add broadcast_and broadcast_atan2 broadcast_complex broadcast_divide "
     "broadcast_maximum broadcast_minimum broadcast_multiply broadcast_next_after broadcast_or "
     "broadcast_polygamma broadcast_power broadcast_remainder broadcast_shift_left "
     "broadcast_shift_right_arithmetic broadcast_shift_right_logical broadcast_subtract "
     "broadcast_xor broadcast_zeta",
     "2 1 0", "broadcast_dimensions:list?"},
    {"broadcast_compare", "2 1 0",
     "broadcast_dimensions:list? comparison_direction:string compare_type:string?"},
    {"broadcast_select", "3 1 0"},
    {"constant", "0 1 0", "value:tensor"},
    {"constant_like", "1 1 0", "value:any"},
    {"ragged_dot", "3 1 0", "ragged_dot_dimension_numbers:ragged_dot precision_config:array?"},
    {"scan", "1+ 0+ 1",
     "dimension:integer=dimension scan_dim_size:integer? is_reverse:boolean? "
     "is_associative:boolean?"},
    {"top_k", "1 2 0", "k:integer=k is_stable:boolean!=is_stable"},
};

// Meshes and shardings are read as their text. Attributes after the last one that is of use are
// left out, since bytecode has them in the order of their names.
constexpr Row kSdyRows[] = {
    {"mesh", "0 0 0", "mesh:any sym_name:string"},
    {"sharding_constraint reshard", "1 1 0", "sharding:any"},
    {"all_reduce all_slice all_to_all collective_permute reduce_scatter", "1 1 0",
     "out_sharding:any"},
    {"all_gather", "1 1 0", "gathering_axes:any out_sharding:any"},
    {"replicated_to_unreduced sharded_to_unreduced", "1 1 0", "axes:any out_sharding:any"},
    {"propagation_barrier", "1 1 0"},
    {"sharding_group", "1 0 0"},
    {"manual_computation", "0+ 0+ 1", "in_shardings:any manual_axes:any out_shardings:any"},
    {"named_computation", "0+ 0+ 1"},
    {"return", "0+ 0 0"},
};

Arity parseCount(StringRef text) {
  return {.least = static_cast<unsigned>(text.front() - '0'), .isVariadic = text.ends_with("+")};
}

AttributeSpec parseAttribute(StringRef text) {
  auto [declaration, keyword] = text.split('=');
  auto [name, kind] = declaration.split(':');
  unsigned revision = kind.count('!');
  kind = kind.drop_back(revision);
  bool isOptional = revision > 0 || kind.consume_back("?");
  return {.name = name,
          .kind = llvm::StringSwitch<AttributeKind>(kind)
                      .Case("any", AttributeKind::Any)
                      .Case("integer", AttributeKind::Integer)
                      .Case("boolean", AttributeKind::Boolean)
                      .Case("unit", AttributeKind::Unit)
                      .Case("list", AttributeKind::List)
                      .Case("flags", AttributeKind::Flags)
                      .Case("tensor", AttributeKind::Tensor)
                      .Case("string", AttributeKind::String)
                      .Case("symbol", AttributeKind::Symbol)
                      .Case("symbols", AttributeKind::Symbols)
                      .Case("array", AttributeKind::Array)
                      .Default(AttributeKind::Structure),
          .kindName = kind,
          .keyword = keyword,
          .isOptional = isOptional,
          .revision = revision};
}

void addRows(std::vector<OpSpec> &specs, StringRef dialect, ArrayRef<Row> rows) {
  for (const Row &row : rows) {
    auto counts = llvm::to_vector(llvm::split(row.counts, ' '));
    OpSpec spec{"", parseCount(counts[0]), parseCount(counts[1]), parseCount(counts[2]), {}};
    if (!row.attributes.empty())
      for (StringRef attribute : llvm::split(row.attributes, ' '))
        spec.attributes.push_back(parseAttribute(attribute));
    llvm::sort(spec.attributes, [](auto &left, auto &right) { return left.name < right.name; });

    for (StringRef name : llvm::split(row.names, ' ')) {
      spec.name = (dialect + "." + name).str();
      specs.push_back(spec);
    }
  }
}

} // namespace

const AttributeSpec *OpSpec::findAttribute(StringRef attributeName) const {
  for (const AttributeSpec &attribute : attributes)
    if (attribute.name == attributeName)
      return &attribute;
  return nullptr;
}

ArrayRef<OpSpec> opSpecs() {
  static const std::vector<OpSpec> kSpecs = [] {
    std::vector<OpSpec> specs;
    addRows(specs, "stablehlo", kStablehloRows);
    addRows(specs, "chlo", kChloRows);
    addRows(specs, "sdy", kSdyRows);
    return specs;
  }();
  return kSpecs;
}

const OpSpec *findOpSpec(StringRef name) {
  static const llvm::StringMap<const OpSpec *> kByName = [] {
    llvm::StringMap<const OpSpec *> byName;
    for (const OpSpec &spec : opSpecs())
      byName[spec.name] = &spec;
    return byName;
  }();
  return kByName.lookup(name);
}

} // namespace tegula::stablehlo
