// The tree over items of a tree-based deep model (TDM). Node 0 stands for none.
#include "operators/integers.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// Trees and results may each be int32 or int64. A tree is large, so it is read in place.
int64_t integer_at(const Variable& integers, int64_t at) {
  const Tensor& tensor = integers.tensor();
  return tensor.dtype() == DType::kInt32 ? tensor.data<int32_t>()[at] : tensor.data<int64_t>()[at];
}

int64_t row_in(const Variable& table, int64_t row, std::string_view what) {
  require(row >= 0 && row < table.meta().dim(0), "the {} {} is outside [0, {})", what, row, table.meta().dim(0));
  return row * table.meta().dim(1);
}

// A row of TreeInfo holds a node's item (0 unless it is a leaf), layer, parent and children.
struct TreeChildren {
  static constexpr auto schema = "tdm_child(X: any, TreeInfo: any, child_nums: int, dtype: int = 2) -> Child, LeafMask";
  static constexpr OpTraits traits{.host = true};
  static constexpr int64_t kFirstChild = 3;
  static std::array<Meta, 2> infer(const Meta& nodes, const Meta& tree, int64_t count, DType dtype) {
    require_integers(nodes);
    require_integers(tree);
    require(count > 0 && tree.rank() == 2 && tree.dim(1) - kFirstChild >= count,
            "TreeInfo must be a matrix with room for {} children", count);
    const Meta out = nodes.with_shape(joined(nodes.shape, {count})).with_dtype(dtype);
    return {out, out};
  }
  template <class Device, class T>
  static void run(const Variable& nodes, const Variable& tree, int64_t count, DType /*dtype*/, Out<T> children,
                  Out<T> is_leaf) {
    for (int64_t at = 0; at < children.size(); ++at) {
      const int64_t node = integer_at(nodes, at / count);
      const int64_t first = row_in(tree, node, "node") + kFirstChild;
      const bool childless = node == 0 || integer_at(tree, first) == 0;
      const int64_t child = childless ? 0 : integer_at(tree, first + at % count);
      children[at] = static_cast<T>(child);
      is_leaf[at] = !childless && integer_at(tree, row_in(tree, child, "child")) != 0 ? 1 : 0;
    }
  }
};
OARLOCK_REGISTER_OP(TreeChildren, int32_t, int64_t);

// For each item and layer: the item's ancestor there, which its row of Travel names, and then other nodes of the layer,
// drawn without repeats. Layer lists the nodes layer by layer.
struct TreeSampler {
  static constexpr auto schema =
      "tdm_sampler(X: any, Travel: any, Layer: any, neg_samples_num_list: ints, layer_offset_lod: ints, "
      "output_positive: bool = true, seed: int = 0, dtype: int = 2) -> Out, Labels, Mask";
  static constexpr OpTraits traits{.host = true, .random = true};
  static std::array<Meta, 3> infer(const Meta& items, const Meta& paths, const Meta& nodes, const Ints& negatives,
                                   const Ints& offsets, bool positive, int64_t /*seed*/, DType dtype) {
    for (const Meta* each : {&items, &paths, &nodes}) require_integers(*each);
    require(compatible(paths.shape, Shape{kUnknown, std::ssize(negatives)}) && offsets.size() == negatives.size() + 1,
            "Travel, neg_samples_num_list and layer_offset_lod must agree on the number of layers");
    require(offsets.front() >= 0 && (nodes.count() == kUnknown || offsets.back() <= nodes.count()),
            "Layer is too short for layer_offset_lod");
    int64_t width = 0;
    for (size_t layer = 0; layer < negatives.size(); ++layer) {
      const int64_t size = offsets[layer + 1] - offsets[layer];
      require(negatives[layer] >= 0 && negatives[layer] < size, "a layer of {} nodes cannot give {} negatives", size,
              negatives[layer]);
      width += negatives[layer] + (positive ? 1 : 0);
    }
    const Meta out{dtype, {items.count(), width}};
    return {out, out, out};
  }
  template <class Device, class T>
  static void run(Context& context, const Variable& items, const Variable& paths, const Variable& nodes,
                  const Ints& negatives, const Ints& offsets, bool positive, int64_t seed, DType /*dtype*/, Out<T> out,
                  Out<T> labels, Out<T> mask) {
    const Random random = context.random(seed).fork(context.replica);
    int64_t at = 0;
    const auto give = [&](int64_t node, bool is_ancestor, bool exists) {
      out[at] = static_cast<T>(node);
      labels[at] = is_ancestor && exists ? 1 : 0;
      mask[at++] = exists ? 1 : 0;
    };
    for (int64_t i = 0; i < out.rows(); ++i) {
      const int64_t path = row_in(paths, integer_at(items, i), "item");
      for (int64_t layer = 0; layer < std::ssize(negatives); ++layer) {
        const int64_t ancestor = integer_at(paths, path + layer);
        if (positive) give(ancestor, true, ancestor != 0);
        const T* drawn = out.data() + at;
        for (int64_t k = 0; k < negatives[layer]; ++k) {
          const std::span<const T> taken(drawn, k);
          give(ancestor == 0 ? 0 : draw(random.fork(at), nodes, offsets[layer], offsets[layer + 1], ancestor, taken),
               false, ancestor != 0);
        }
      }
    }
  }

 private:
  template <class T>
  static int64_t draw(Random random, const Variable& nodes, int64_t first, int64_t end, int64_t ancestor,
                      std::span<const T> taken) {
    // With even one node left, so many tries all miss once in e^64 times.
    for (int64_t attempt = 0; attempt < 64 * (end - first); ++attempt) {
      const int64_t node = integer_at(nodes, first + static_cast<int64_t>(random.bits(attempt) % (end - first)));
      if (node != ancestor && std::ranges::find(taken, static_cast<T>(node)) == taken.end()) return node;
    }
    fail("a layer of Layer has too few distinct nodes; is the tree loaded?");
  }
};
OARLOCK_REGISTER_OP(TreeSampler, int32_t, int64_t);

}  // namespace
}  // namespace oarlock
