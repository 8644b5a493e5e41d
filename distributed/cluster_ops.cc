// The ops by which a trainer's plan reaches the servers. They appear in no program that a user sees or saves.
#include "framework/op.h"
#include "framework/table_client.h"

namespace oarlock {
namespace {

TableClient& client_of(const Context& context) {
  require(context.client != nullptr, "the op needs parameter servers, and this run has none");
  return *context.client;
}

// For each table, `Distinct` lists the batch's ids and `Rows` holds a row of zeros and then theirs. `Places` are the
// `Ids` as row numbers in it, with padding at the zeros.
struct Pull {
  static constexpr auto schema =
      "pull(Ids: int64[]?, ids_table: ints, pads: ints, paddings: longs, tables: ints, widths: longs, dtypes: ints, "
      "testing: ints, training: bool) -> Places[], Distinct[], Rows[]";
  static constexpr OpTraits traits{.host = true, .effects = true, .remote = true};

  static void infer(Results& outputs, MetaList ids, const Ints& ids_table, const Ints& pads, const Ints& paddings,
                    const Ints& tables, const Ints& widths, const Ints& dtypes, const Ints& testing) {
    require(ids_table.size() == ids.size() && pads.size() == ids.size() && paddings.size() == ids.size() &&
                widths.size() == tables.size() && dtypes.size() == tables.size() && testing.size() == tables.size(),
            "the attributes need one value for each input or table");
    for (const Meta* meta : ids) outputs.push_back(*meta);
    outputs.insert(outputs.end(), tables.size(), Meta{DType::kInt64, {kUnknown}});
    for (size_t i = 0; i < tables.size(); ++i) outputs.push_back({dtype_from_code(dtypes[i]), {kUnknown, widths[i]}});
  }

  template <class Device, class T>
  static void run(Device& device, Context& context, InList<int64_t> ids, const Ints& ids_table, const Ints& pads,
                  const Ints& paddings, const Ints& tables, const Ints& widths, const Ints& dtypes, const Ints& testing,
                  bool training, OutList<int64_t> places, VariableList distinct, VariableList rows) {
    std::vector<TableClient::Lookup> lookups;
    for (size_t table = 0; table < tables.size(); ++table) {
      const auto for_each_input = [&](const auto& visit) {
        for (size_t i = 0; i < ids.size(); ++i) {
          if (ids_table[i] == static_cast<int64_t>(table)) visit(ids[i].span(), i);
        }
      };
      int64_t count = 0;
      for_each_input([&](std::span<const int64_t> some, size_t) { count += std::ssize(some); });
      Tensor& all = context.scratch[0].dense();
      all.reset(DType::kInt64, {count});
      int64_t* end = all.mutable_data<int64_t>();
      for_each_input([&](std::span<const int64_t> some, size_t) { end = std::copy_n(some.data(), some.size(), end); });

      const auto groups = device.group({all.data<int64_t>(), static_cast<size_t>(count)});
      const int32_t* place = groups.place.data();
      for_each_input([&](std::span<const int64_t> some, size_t i) {
        const bool has_padding = pads[i] != 0;
        const int64_t padding = paddings[i];
        int64_t* out = places[i].data();
        for (const int64_t id : some) {
          *out++ = has_padding && id == padding ? 0 : *place + 1;
          ++place;
        }
      });

      Tensor& kept = distinct[table]->dense();
      kept.reset(DType::kInt64, {std::ssize(groups.distinct)});
      device.copy(kept.mutable_data<int64_t>(), groups.distinct.data(), kept.count());
      Tensor& pulled = rows[table]->dense();
      pulled.reset(dtype_from_code(dtypes[table]), {kept.count() + 1, widths[table]});
      const size_t row_bytes = static_cast<size_t>(widths[table]) * size_of(pulled.dtype());
      std::byte* first = std::fill_n(pulled.mutable_bytes().data(), row_bytes, std::byte{0});
      lookups.push_back({static_cast<int>(tables[table]),
                         {kept.data<int64_t>(), groups.distinct.size()},
                         first,
                         testing[table] != 0});
    }
    client_of(context).pull(context.replica, lookups, training);
  }
};
OARLOCK_REGISTER_OP(Pull, int64_t);

// Turns a gradient of pulled rows into one of the table, with each id once.
struct RowsById {
  static constexpr auto schema = "rows_by_id(X: T, Distinct: int64, height: long) -> Out";
  static constexpr OpTraits traits{.host = true};

  static Meta infer(const Meta& x, const Meta& /*distinct*/, int64_t height) {
    require(x.kind == VarKind::kRows && x.rank() == 2, "X is {}, but must be sparse rows of a matrix", x);
    return x.with_shape({height, x.dim(1)});
  }

  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& x, In<int64_t> distinct, int64_t height,
                  Variable& out) {
    if (!x.is_distinct()) device.template merge_rows<T>(context.scratch[0], x);
    const Variable& merged = x.is_distinct() ? x : context.scratch[0];
    const int64_t width = x.meta().dim(1);
    out.reset_rows(x.meta().with_shape({height, width}),
                   std::ssize(merged.ids()) - std::ranges::count(merged.ids(), 0));
    int64_t* ids = out.mutable_ids().data();
    T* rows = out.tensor().mutable_data<T>();
    const T* row = merged.tensor().data<T>();
    for (const int64_t place : merged.ids()) {
      require(place >= 0 && place <= distinct.size(), "row {} was not pulled", place);
      if (place > 0) {
        *ids++ = distinct[place - 1];
        Device::copy_row(rows, row, width);
        rows += width;
      }
      row += width;
    }
    out.mark_distinct();
  }
};
OARLOCK_REGISTER_OP(RowsById, float, double);

struct Push {
  static constexpr auto schema = "push(X: any[]?) ->";
  static constexpr OpTraits traits{.host = true, .effects = true, .remote = true};

  static void infer() {}

  template <class Device, class T>
  static void run(Device& /*device*/, Context& context, VariableList values) {
    client_of(context).push(context.replica, values);
  }
};
OARLOCK_REGISTER_OP(Push, float);

}  // namespace
}  // namespace oarlock
