// What a plan runs in place of lookups that feed a concat: rows go straight to their columns of the joined matrix, and
// their gradients are summed by id straight from there.
#include "framework/graph.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"
#include "operators/sparse.h"

namespace oarlock {
namespace {

constexpr int64_t kNoPadding = -1;
constexpr int64_t kNoIds = -1;

template <class T>
T* array_in(Variable& spare, size_t count) {
  return reinterpret_cast<T*>(workspace<uint8_t>(spare, static_cast<int64_t>(count * sizeof(T))));
}

const Meta* declared_meta(const Graph& graph, const std::string& name) {
  return graph.declared(name) != nullptr ? &graph.declared(name)->meta : nullptr;
}

// The lookup whose rows only this concat uses, if there is one.
OpDesc* lookup_behind(const Graph& graph, const OpDesc& concat, const std::string& piece) {
  OpDesc* op = graph.producer(piece);
  if (op == nullptr || (op->type != "lookup_table" && op->type != "lookup_table_v2")) return nullptr;
  const auto is_ours = [&](const OpDesc* reader) {
    return reader == &concat || (reader->type == "concat_backward" && reader->input("X") == concat.input("X"));
  };
  return std::ranges::all_of(graph.readers(piece), is_ours) && std::ranges::count(concat.input("X"), piece) == 1
             ? op
             : nullptr;
}

template <class T>
struct Piece {
  const T* values;
  const int64_t* ids;  // Null if the piece is `values` itself.
  int64_t height;
  int64_t width;
  int64_t padding;
  int64_t part;  // The lookup that a bad id is blamed on.

  HOST_DEVICE bool is_bad(int64_t i) const {
    return (ids[i] < 0 || ids[i] >= height) && (padding == kNoPadding || ids[i] != padding);
  }
  [[noreturn]] void refuse(int64_t id) const {
    throw PartError(Error(fmt::format("the id {} is outside a table of {} rows", id, height)), part);
  }
};

template <class T, class PieceAt>
void gather(Cpu& cpu, Variable& spare, size_t count, const PieceAt& piece_at, Out<T> out) {
  constexpr size_t kRowsAhead = 64;
  const std::span<Piece<T>> pieces(array_in<Piece<T>>(spare, count), count);
  for (size_t k = 0; k < count; ++k) {
    const Piece<T> piece = pieces[k] = piece_at(k);
    for (int64_t i = 0; piece.ids != nullptr && i < out.rows(); ++i) {
      if (piece.is_bad(i)) piece.refuse(piece.ids[i]);
    }
  }
  const auto ahead = static_cast<int64_t>(1 + kRowsAhead / count);
  cpu.map(
      out.rows(),
      [=](int64_t i) {
        T* to = &out(i, 0);
        const int64_t later = i + ahead < out.rows() ? i + ahead : i;
        for (const Piece<T> piece : pieces) {
          const int64_t row = piece.ids != nullptr ? piece.ids[i] : i;
          if (piece.ids != nullptr && piece.ids[later] != piece.padding)
            Cpu::prefetch(piece.values + piece.ids[later] * piece.width, piece.width * sizeof(T));
          if (row == piece.padding) {
            for (int64_t j = 0; j < piece.width; ++j) to[j] = 0;
          } else {
            Cpu::copy_row(to, piece.values + row * piece.width, piece.width);
          }
          to += piece.width;
        }
      },
      out.columns());
}

// Sums the rows by id.
template <class T>
void collect(Cpu& cpu, Variable& spare, const Meta& table, InList<int64_t> ids, In<T> grad, const Ints& columns,
             Variable& out) {
  const int64_t rows = grad.rows();
  const int64_t width = table.dim(1);
  int64_t* all = workspace<int64_t>(spare, rows * std::ssize(columns));
  for (size_t k = 0; k < ids.size(); ++k) cpu.copy(all + k * rows, ids[k].data(), rows);
  const auto groups = cpu.group({all, rows * ids.size()}, table.dim(0));
  out.reset_rows(table, std::ssize(groups.distinct));
  std::ranges::copy(groups.distinct, out.mutable_ids().begin());
  out.mark_distinct();
  T* sums = out.tensor().mutable_data<T>();
  std::fill_n(sums, out.tensor().count(), T{0});
  for (int64_t i = 0; i < rows; ++i) {
    const int32_t* place = groups.place.data() + i;
    for (const int64_t column : columns) {
      Cpu::add_row(sums + *place * width, &grad(i, column), width);
      place += rows;
    }
  }
}

#ifdef OARLOCK_GPU
// A GPU takes all pieces in one kernel, since starting one costs more than running it.
template <class T>
const T* listed_on(Gpu& gpu, Variable& spare, const std::vector<T>& list) {
  T* copy = array_in<T>(spare, list.size());
  gpu.stream().upload(copy, list.data(), list.size() * sizeof(T));
  return copy;
}

template <class T>
struct PlacedPiece : Piece<T> {
  int64_t column;
};

template <class T>
struct IdProbe {
  const PlacedPiece<T>* pieces;
  int64_t rows;
  HOST_DEVICE bool is_bad(int64_t at) const {
    return pieces[at / rows].ids != nullptr && pieces[at / rows].is_bad(at % rows);
  }
  HOST_DEVICE int64_t value(int64_t at) const { return pieces[at / rows].ids[at % rows]; }
};

template <class T>
void gather_placed(Gpu& gpu, const PlacedPiece<T>* pieces, int64_t count, Out<T> out) {
  gpu.map_2d(out.rows(), out.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
    int64_t k = 0;  // The last piece that starts at or before column j.
    for (int64_t end = count; end - k > 1;) {
      const int64_t middle = (k + end) / 2;
      (pieces[middle].column <= j ? k : end) = middle;
    }
    const PlacedPiece<T>& piece = pieces[k];
    const int64_t row = piece.ids != nullptr ? piece.ids[i] : i;
    out(i, j) = row == piece.padding ? T{0} : piece.values[row * piece.width + j - piece.column];
  });
}

template <class T, class PieceAt>
void gather(Gpu& gpu, Variable& spare, size_t count, const PieceAt& piece_at, Out<T> out) {
  std::vector<PlacedPiece<T>> pieces;
  for (size_t k = 0; k < count; ++k) {
    pieces.push_back({piece_at(k), k == 0 ? 0 : pieces.back().column + pieces.back().width});
  }
  const PlacedPiece<T>* listed = listed_on(gpu, spare, pieces);
  const int64_t rows = out.rows();
  gpu.check<int64_t>(std::ssize(pieces) * rows, IdProbe<T>{listed, rows},
                     [=](int64_t at, int64_t id) { pieces[at / rows].refuse(id); });
  gather_placed(gpu, listed, std::ssize(pieces), out);
}

struct IdColumn {
  const int64_t* ids;
  int64_t column;
};

// Leaves the summing to whoever reads the rows, and lists them in the order in which the CPU adds them.
template <class T>
void collect(Gpu& gpu, Variable& spare, const Meta& table, InList<int64_t> ids, In<T> grad, const Ints& columns,
             Variable& out) {
  std::vector<IdColumn> sources;
  for (size_t k = 0; k < ids.size(); ++k) sources.push_back({ids[k].data(), columns[k]});
  const IdColumn* listed = listed_on(gpu, spare, sources);
  const int64_t count = std::ssize(sources);
  out.reset_rows(table, grad.rows() * count);
  int64_t* all = out.mutable_ids().data();
  const Out<T> rows(out.tensor());
  gpu.map_2d(grad.rows(), count, [=] HOST_DEVICE(int64_t i, int64_t k) { all[i * count + k] = listed[k].ids[i]; });
  gpu.map_2d(rows.rows(), rows.columns(),
             [=] HOST_DEVICE(int64_t at, int64_t j) { rows(at, j) = grad(at / count, listed[at % count].column + j); });
}
#endif

// Piece k is the rows `Ids[ids[k]]` of the table `X[k]`, or with ids[k] of -1 the matrix `X[k]` itself.
struct ConcatLookups {
  static constexpr auto schema =
      "concat_lookups(X: T[], Ids: int64[], ids: ints, widths: longs, paddings: longs) -> Out";
  static Meta infer(MetaList x, MetaList all_ids, const Ints& ids, const Ints& widths, const Ints& paddings) {
    require(!x.empty() && ids.size() == x.size() && widths.size() == x.size() && paddings.size() == x.size(),
            "the attributes need one value for each piece");
    Meta out;
    for (size_t k = 0; k < x.size(); ++k) {
      require(ids[k] >= kNoIds && ids[k] < std::ssize(all_ids), "a piece names ids that are not there");
      require(x[k]->rank() == 2 && x[k]->dim(1) == widths[k], "piece {} is {}, but was declared with {} columns", k,
              *x[k], widths[k]);
      const Meta& rows = ids[k] == kNoIds ? *x[k] : *all_ids[ids[k]];
      require(ids[k] == kNoIds || (rows.rank() > 0 && compatible(rows.count(), rows.dim(0))),
              "the ids of piece {} are {}, but must be one column", k, rows);
      if (k == 0) out = rows.with_shape({rows.dim(0), 0}).with_dtype(x[k]->dtype);
      require(compatible(rows.dim(0), out.dim(0)), "piece {} has {} rows, but piece 0 has {}", k, rows.dim(0),
              out.dim(0));
      out.shape[1] += widths[k];
    }
    return out;
  }

  template <class Device, class T>
  static void run(Device& device, Context& context, InList<T> x, InList<int64_t> all_ids, const Ints& ids,
                  const Ints& widths, const Ints& paddings, Out<T> out) {
    const auto piece_at = [&](size_t k) {
      const int64_t* rows = ids[k] == kNoIds ? nullptr : all_ids[ids[k]].data();
      return Piece<T>{x[k].data(), rows, x[k].rows(), widths[k], paddings[k], ids[k]};
    };
    gather(device, context.scratch[0], x.size(), piece_at, out);
  }

  static void fuse(Graph& graph) {
    for (OpDesc* concat : graph.all("concat")) fuse_into(graph, *concat);
  }

 private:
  static void fuse_into(Graph& graph, OpDesc& concat) {
    const int64_t axis = *concat.find<int64_t>("axis");
    if (axis != 1 && axis != -1) return;
    const Names pieces = concat.input("X");
    OpDesc fused{"concat_lookups", {}, concat.outputs};
    Ints ids;
    Ints widths;
    Ints paddings;
    std::vector<OpDesc*> parts;
    for (const std::string& piece : pieces) {
      const Meta* meta = declared_meta(graph, piece);
      if (meta == nullptr || meta->rank() != 2 || meta->dim(1) == kUnknown) return;
      OpDesc* lookup = lookup_behind(graph, concat, piece);
      fused.inputs["X"].push_back(lookup != nullptr ? lookup->input("W").front() : piece);
      ids.push_back(lookup != nullptr ? std::ssize(parts) : kNoIds);
      widths.push_back(meta->dim(1));
      paddings.push_back(lookup != nullptr ? *lookup->find<int64_t>("padding_idx") : kNoPadding);
      if (lookup == nullptr) continue;
      fused.inputs["Ids"].push_back(lookup->input("Ids").front());
      parts.push_back(lookup);
    }
    if (parts.empty()) return;
    std::vector<OpDesc*> backward = graph.readers(parts.front()->output("Out").front());
    std::erase(backward, &concat);
    parts.push_back(&concat);
    fused.attributes = {{"ids", ids}, {"widths", widths}, {"paddings", paddings}};
    if (!graph.replace(parts, std::move(fused))) return;
    for (OpDesc* op : backward) cut_by_columns(graph, *op, widths);
  }

  // concat_backward looks at the pieces for their widths, and some of them are gone.
  static void cut_by_columns(Graph& graph, const OpDesc& backward, const Ints& widths) {
    const auto place = std::ranges::find_if(graph.ops, [&](const OpDesc& op) { return &op == &backward; });
    int64_t column = 0;
    for (size_t k = 0; k < backward.output("Out").size() && k < widths.size(); column += widths[k++]) {
      const Attributes box{{"axes", Ints{1}}, {"starts", Ints{column}}, {"ends", Ints{column + widths[k]}}};
      const OpDesc slice{"slice", {{"Input", backward.input("Grad")}}, {{"Out", {backward.output("Out")[k]}}}, box};
      graph.ops.insert(place, Graph::stand_in(backward, slice));
    }
    graph.ops.erase(place);
    graph.index();
  }
};
OARLOCK_REGISTER_OP(ConcatLookups, float, double);

// The sparse gradient of one table. That of `Ids[k]` starts at `columns[k]` of Grad.
struct LookupsBackward {
  static constexpr auto schema = "lookups_backward(W: T, Ids: int64[], Grad: T, columns: longs) -> Out";
  static Meta infer(const Meta& table, MetaList ids, const Meta& grad, const Ints& columns) {
    require(table.rank() == 2 && grad.rank() == 2 && columns.size() == ids.size(),
            "W and Grad must be matrices, and each Ids needs a column");
    for (size_t k = 0; k < ids.size(); ++k) {
      require(compatible(ids[k]->count(), grad.dim(0)) && columns[k] >= 0 && columns[k] <= grad.dim(1) - table.dim(1),
              "the gradient must have one row of the table for each id");
    }
    return table.without_lod().with_kind(VarKind::kRows);
  }

  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& table, InList<int64_t> ids, In<T> grad,
                  const Ints& columns, Variable& out) {
    collect(device, context.scratch[0], table.meta(), ids, grad, columns, out);
  }

  static void fuse(Graph& graph) {
    // Those of one table that read one matrix, by the `sum` that adds them up.
    std::map<std::tuple<std::string, std::string, std::string>, std::vector<OpDesc*>> groups;
    for (OpDesc* op : graph.all("lookup_table_backward")) {
      const OpDesc* slice = graph.producer(op->input("Grad").front());
      if (!*op->find<bool>("is_sparse") || op->output("Out").empty() || !is_cut_of_concat(graph, slice)) continue;
      const std::string& result = op->output("Out").front();
      const OpDesc* sum = graph.only_reader(result, "sum");
      const std::string& total = sum != nullptr && !sum->output("Out").empty() ? sum->output("Out").front() : result;
      groups[{op->input("W").front(), slice->input("Input").front(), total}].push_back(op);
    }
    for (const auto& [key, parts] : groups) join(graph, parts, std::get<1>(key));
  }

 private:
  static bool is_cut_of_concat(const Graph& graph, const OpDesc* op) {
    const auto* origin = op != nullptr && op->type == "slice" ? op->find<std::string>("op_origin") : nullptr;
    return origin != nullptr && *origin == "concat_grad" && graph.producer(op->input("Input").front()) != nullptr;
  }

  static void join(Graph& graph, const std::vector<OpDesc*>& parts, const std::string& matrix) {
    OpDesc fused{"lookups_backward", {{"W", parts.front()->input("W")}, {"Grad", {matrix}}}, parts.front()->outputs};
    Ints columns;
    Names joined_terms;
    for (const OpDesc* part : parts) {
      fused.inputs["Ids"].push_back(part->input("Ids").front());
      columns.push_back(graph.producer(part->input("Grad").front())->find<Ints>("starts")->front());
      if (part != parts.front()) joined_terms.push_back(part->output("Out").front());
    }
    fused.attributes["columns"] = columns;
    OpDesc* sum = joined_terms.empty() ? nullptr : graph.only_reader(joined_terms.front(), "sum");
    if (!graph.replace(parts, std::move(fused)) || sum == nullptr) return;
    Names& terms = sum->inputs["X"];
    for (const std::string& term : joined_terms) std::erase(terms, term);
    if (terms.size() == 1) *sum = Graph::stand_in(*sum, {"assign", sum->inputs, sum->outputs});
    graph.index();
  }
};
OARLOCK_REGISTER_OP(LookupsBackward, float, double);

}  // namespace
}  // namespace oarlock
