"""StableHLO for one process among several, which makes exchanges of every kind."""

CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def groups(lists, name="replica_groups"):
    return f"{name} = dense<{lists}> : tensor<{len(lists)}x{len(lists[0])}xi64>, {CHANNEL}"


def rows_of(count):
    """Each process has a shard of its own of a matrix."""
    return f'{{mhlo.sharding = "{{devices=[{count},1]<=[{count}]}}"}}'


def module_of(count, *functions):
    attributes = f"mhlo.num_partitions = {count} : i32, tegula.partitioned"
    return f"module attributes {{{attributes}}} {{{''.join(functions)}}}"


def all_reduce(value, type, element, lists):
    scalar = f"tensor<{element}>"
    return f""""stablehlo.all_reduce"({value}) ({{
        ^bb0(%p: {scalar}, %q: {scalar}):
          %s = stablehlo.add %p, %q : {scalar}
          stablehlo.return %s : {scalar}
        }}) {{{groups(lists)}, use_global_device_ids}} : ({type}) -> {type}"""


def moves(count, name="moves", element="i8", columns="7"):
    """The four kinds. Some processes receive zeros, and one sends to itself."""
    own, whole = (f"tensor<{rows}x{columns}x{element}>" for rows in (count, count * count))
    backwards = [list(range(count))[::-1]]
    pairs = [[rank, rank + 1] for rank in range(count - 1)]
    cut = rows_of(count)
    return f"""
    func.func @{name}(%x: {own} {cut}) -> ({whole} {cut}, {", ".join([f"{own} {cut}"] * 4)}) {{
      %a = "stablehlo.all_gather"(%x) {{all_gather_dim = 0 : i64, {groups(backwards)},
        use_global_device_ids}} : ({own}) -> {whole}
      %b = "stablehlo.all_to_all"(%x) {{split_dimension = 0 : i64, concat_dimension = 0 : i64,
        split_count = {count} : i64, {groups(backwards)}}} : ({own}) -> {own}
      %c = "stablehlo.collective_permute"(%b) {{{groups(pairs, "source_target_pairs")}}}
        : ({own}) -> {own}
      %d = "stablehlo.collective_broadcast"(%x) {{{groups([[1, 0]])}}} : ({own}) -> {own}
      %e = "stablehlo.collective_permute"(%x) {{{groups([[1, 1]], "source_target_pairs")}}}
        : ({own}) -> {own}
      return %a, %b, %c, %d, %e : {whole}, {own}, {own}, {own}, {own}
    }}"""


def overlapped(count, name="main"):
    """A sum of products over the processes, beside sorts that do not depend on it."""
    type = "tensor<4x4xf32>"
    cut = rows_of(count)

    def sort(value, dimension):
        return f""""stablehlo.sort"({value}) ({{
        ^bb0(%p: tensor<f32>, %q: tensor<f32>):
          %less = stablehlo.compare LT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
        }}) {{dimension = {dimension} : i64}} : ({type}) -> {type}"""

    return f"""
    func.func @{name}(%x: {type} {cut}) -> ({type} {cut}) {{
      %id = stablehlo.partition_id : tensor<ui32>
      %number = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
      %rank = stablehlo.broadcast_in_dim %number, dims = [] : (tensor<f32>) -> {type}
      %own = stablehlo.add %x, %rank : {type}
      %square = stablehlo.dot %own, %x : ({type}, {type}) -> {type}
      %sum = {all_reduce("%square", type, "f32", [list(range(count))])} loc("psum")
      %down = {sort("%x", 0)}
      %across = {sort("%down", 1)}
      %result = stablehlo.subtract %sum, %across : {type}
      return %result : {type}
    }}"""


def ring(count, name="ring"):
    """Passes a tensor on as often as the second argument says, and adds one's own each time."""
    type = "tensor<2x3xi32>"
    cut = rows_of(count)
    pairs = [[rank, (rank + 1) % count] for rank in range(count)]
    return f"""
    func.func @{name}(%x: {type} {cut}, %n: tensor<i32>) -> ({type} {cut}) {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %end:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, {type} cond {{
        %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %got = "stablehlo.collective_permute"(%v) {{{groups(pairs, "source_target_pairs")}}}
          : ({type}) -> {type}
        %added = stablehlo.add %got, %x : {type}
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %added : tensor<i32>, {type}
      }}
      return %end#1 : {type}
    }}"""


def shift(count, name="shift"):
    """Rank 0 sends a dynamic number of rows to rank 1, and receives nothing."""
    type = "tensor<?x3xi16>"
    cut = rows_of(count)
    return f"""
    func.func @{name}(%x: {type} {cut}) -> ({type} {cut}) {{
      %got = "stablehlo.collective_permute"(%x) {{{groups([[0, 1]], "source_target_pairs")}}}
        : ({type}) -> {type}
      return %got : {type}
    }}"""


def every_kind(count):
    return module_of(count, overlapped(count), moves(count), ring(count), shift(count))
