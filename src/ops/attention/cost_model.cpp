#include "ops/attention/cost_model.h"

#include <algorithm>
#include <cmath>

#include "ops/attention/cost.h"
#include "ops/attention/costs.h"
#include "ops/attention/templates.h"

namespace tilewright::attention {
namespace {

constexpr double kRegistersPerSm = 65536;
constexpr double kReservedBytes = 1024;  // of shared memory, by each CTA

// The time of two things that partly run at once: their sum at 0, and the longer one at infinity.
double together(double a, double b, double overlap) {
  const double longer = std::max(a, b);
  return longer * std::pow(1 + std::pow(std::min(a, b) / longer, 1 + overlap), 1 / (1 + overlap));
}

double setting(const Config& config, std::string_view name, int absent) {
  const auto found = config.parameters.find(name);
  return static_cast<double>(found == config.parameters.end() ? absent : found->second);
}

// What a config asks of an SM. It follows the spaces' derived values, without their slow SQL.
struct Cta {
  Cta(const Shape& shape, const Config& config, const Gpu& gpu)
      : precision(kept_by(config)),
        is_wgmma(uses_tma(launcher_of(config))),
        is_quantized(quantizes(launcher_of(config))),
        qk_channels((shape.head_dim + 15) & ~15),
        v_channels((shape.head_dim_v + 15) & ~15),
        channels((qk_channels + v_channels) / 2),
        row_bytes(((shape.head_dim + 63) & ~63) + ((shape.head_dim_v + 63) & ~63)) {
    keys = config.at("keys");
    cluster = setting(config, "cluster", 1);
    uses_stream_k = setting(config, "cut", 0) != 0;
    is_persistent = setting(config, "persistent", 0) != 0;
    overlaps = setting(config, "overlap", 1) != 0;
    const double query_registers = qk_channels / (is_quantized ? 8 : 4);
    if (is_wgmma) {
      const int group_size = shape.group_size();
      warps = 4 * config.at("groups");
      rows = 16 * warps;
      buffers = 2 * config.at("stages");
      pack = is_quantized ? group_size : std::min(group_size & -group_size, 64);
      if (shape.has_blocks()) pack = 1;
      free_registers = consumer_registers(shape) - 32 - v_channels / 2 - keys / 2 -
                       (overlaps ? keys / (precision == Precision::int8_fp8 ? 8 : 4) : 0);
      has_queries_in_registers = overlaps && free_registers >= query_registers;
      if (has_queries_in_registers) free_registers -= query_registers;
      const bool is_small =
          warps == 4 && channels <= 128 && (is_quantized || buffers * keys * row_bytes <= 1 << 16);
      if (shape.has_blocks() && shape.block_m <= 64 && is_small) resident = 2;
      return;
    }
    const double strips = setting(config, "strips", 1);
    warps = config.at("warps");
    rows = 16 * warps * strips;
    buffers = config.at("slots");
    pack = shape.has_blocks() && launcher_of(config) != Launcher::split_kv ? 1 : shape.group_size();
    has_queries_in_registers = setting(config, "q_in_registers", 1) != 0;
    registers =
        strips * (v_channels / 2 + keys / 2 + (has_queries_in_registers ? query_registers : 0)) +
        (is_quantized ? 8 * strips + keys * 3 / 8 + 34 : 62) -
        (v_channels > 256 ? v_channels / 4 : 0);
    const double by_registers =
        kRegistersPerSm / (32 * warps * (registers + (shape.has_equal_tiles() ? 0 : 16)));
    const double by_memory = (gpu.shared_bytes + kReservedBytes) /
                             (row_bytes * (rows + buffers * keys) + kReservedBytes);
    resident = std::max(1.0, std::floor(std::min(by_registers, by_memory)));
    free_registers = std::min(255.0, kRegistersPerSm / (32 * warps * resident)) - registers;
  }

  [[nodiscard]] int consumer_registers(const Shape& shape) const {
    if (warps == 12) return 160;
    return shape.has_equal_tiles() ? 240 : 232;
  }

  Precision precision;
  bool is_wgmma, is_quantized, uses_stream_k, is_persistent, overlaps, has_queries_in_registers;
  double qk_channels, v_channels;
  double channels, row_bytes;  // the mean of keys' and values'
  double keys, cluster, warps, rows, pack, free_registers;
  double buffers;        // each for a block of keys or of values
  double registers = 0;  // of a thread of the portable templates
  double resident = 1;   // CTAs on an SM
};

// A bias or a user's function about doubles a score's cost, which a third warpgroup hides best.
bool has_heavy_scores(const Shape& shape) {
  return shape.mask > MaskKind::boolean || (!shape.has_blocks() && shape.uses("variant"));
}

// Two warps of a portable template each work out a wide head's scores.
double cost_of_slices(const Shape& shape) { return shape.head_dim_v > 256 ? 2 : 1; }

// Only the device knows how the lengths differ. Where the longest has far more keys than most have
// queries, its few tiles would hold up the rest.
double cost_of_plan(const Shape& shape, const Config& config) {
  const bool splits = config.parameters.contains("fill") && shape.has_lengths();
  if (setting(config, "balanced", 0) == 0 && !splits) return 1;
  const double queries = static_cast<double>(shape.tokens()) / shape.batch;
  const bool is_needed =
      shape.kv_len >= std::max(1024.0, std::min(8 * queries, 2.0 * shape.seq_len));
  // The decode template has several CTAs on an SM, which hide the opening of each other's parts.
  return (is_needed ? 0.55 : 1) * (splits ? 1 : 1.1);
}

// The template hopper_wide, whose few configs differ in little but their blocks' size.
double wide_clocks(const Shape& shape, const Config& config, const Gpu& gpu) {
  constexpr double kLaunch = 8000, kOperationsPerClock = 3000;
  const Work work = work_of(shape);
  const double rows = std::min(1.0 * shape.seq_len * shape.group_size(), 64.0);
  const double busy = std::max(work.operations * 64 / rows / kOperationsPerClock,
                               work.bytes / memory_bytes_of(gpu));
  const double slowdown = 1 + 16.0 / config.at("keys") - 0.02 * config.at("stages") -
                          0.0005 * config.at("held_steps") + 0.01 * (config.at("cluster") - 1) -
                          0.01 * setting(config, "prefetches", 0) -
                          0.04 * setting(config, "defers", 0);
  return (kLaunch + busy / std::max(gpu.sm_count, 2)) * slowdown * 0.8;
}

// ptxas spills these for some targets or features, which no one card's times can show.
bool may_spill(const Shape& shape, const Config& config, const Gpu& gpu) {
  if (launcher_of(config) == Launcher::split_kv || config.parameters.contains("held_steps"))
    return false;
  const Cta cta(shape, config, gpu);
  if (!cta.is_wgmma) return cta.registers > 224;
  if (has_heavy_scores(shape) && (!cta.overlaps || cta.channels <= 64)) return false;
  const bool is_tight = cta.warps == 12 || cta.free_registers < 8;
  return is_tight &&
         !shape.uses_only({"causal", "top_left", "lse", "kv_lens", "page_size", "packed",
                           "head_dim_v", "shared_kv", "deterministic", "sinks"});
}

// Of a sequence. Where prompts are mixed with single tokens, the prompts are the arithmetic.
double usual_queries(const Shape& shape) {
  const double mean = static_cast<double>(shape.tokens()) / shape.batch;
  return !shape.is_decoding() && shape.seq_len > 8 * mean ? shape.seq_len : mean;
}

class Model {
 public:
  Model(const Shape& shape, const Config& config, const Gpu& gpu, const Costs& costs)
      : shape_(shape),
        cta_(shape, config, gpu),
        card_(architecture_of(gpu.arch)),
        costs_(costs),
        score_factor_(has_heavy_scores(shape) ? 2 : 1),
        sms_(std::max(gpu.sm_count, 2)),
        memory_bytes_(memory_bytes_of(gpu) * sms_),
        queries_(usual_queries(shape)),
        batch_heads_(static_cast<double>(shape.tokens()) / queries_ * shape.heads / cta_.pack),
        row_tiles_(std::ceil(queries_ * cta_.pack / (cta_.rows * cta_.cluster))) {}

  [[nodiscard]] double tiled_call() const {
    const double launch = (cta_.is_wgmma ? costs_.wgmma_launch : costs_.mma_launch) +
                          (cta_.cluster - 1) * costs_.cluster_launch +
                          cta_.row_bytes * (costs_.first_bytes * (cta_.rows + cta_.keys) +
                                            costs_.ring_byte * cta_.buffers * cta_.keys);
    const double memory = streaming(work_of(shape_).bytes) *
                          (cta_.is_wgmma ? costs_.memory_byte : costs_.mma_memory_byte);
    return launch + quantizing() + together(busiest_sm(), memory, costs_.memory_overlap);
  }

  // As Layout splits the keys.
  [[nodiscard]] double split_call(double fill, bool admits_early) const {
    const double tiles = batch_heads_ * row_tiles_;
    const double keys = keys_of_tile(row_tiles_ - 1);
    const double parts = std::max(1.0, std::floor(std::min(fill * sms_ / tiles, keys / 64)));
    const double steps = std::ceil(std::ceil(keys / cta_.keys) / parts);
    const double ctas_per_sm = std::ceil(tiles * parts / sms_);
    const double at_once = std::min(fill, ctas_per_sm);

    const double arithmetic =
        costs_.decode_step +
        cta_.keys * (costs_.decode_key + costs_.decode_element * cta_.channels);
    const double waiting = costs_.decode_latency * 2 / (cta_.buffers - 1);
    const double copying = at_once * 2 * cta_.keys * key_bytes() * costs_.decode_copied_byte;
    const double step = together(arithmetic * std::max(1.0, at_once * cta_.warps / 4),
                                 waiting + copying, costs_.copy_overlap);
    // Widening an FP8 cache is a long chain of instructions, which only more warps hide.
    const double exposed =
        shape_.fp8_cache ? 1 + 0.03 * (8 - fill) + 0.002 * std::abs(cta_.keys - 32) : 1;
    const double latency = std::ceil(ctas_per_sm / fill) * (costs_.decode_cta + steps * step);
    // Parts of unlike sequences end at different times, and more of them leave smaller gaps.
    const double gaps = shape_.kv_lens || shape_.packed ? 0.95 + 0.2 / fill : 1;
    const double memory = streaming(work_of(shape_).bytes) * costs_.decode_memory_byte * gaps;
    double clocks =
        costs_.decode_launch + exposed * together(latency, memory, costs_.decode_memory_overlap);
    if (parts == 1) return clocks;
    const double part_bytes = 4.0 * shape_.tokens() * shape_.heads * cta_.channels;
    return clocks + costs_.combining +
           parts * (costs_.combined_part + costs_.combined_byte * part_bytes / sms_) +
           (admits_early ? costs_.admitting_early : costs_.admitting_late);
  }

 private:
  [[nodiscard]] double streaming(double bytes) const { return bytes / memory_bytes_; }

  [[nodiscard]] double key_bytes() const {
    const double used = shape_.head_dim + shape_.head_dim_v;
    const bool is_unaligned = shape_.head_dim % 16 != 0 || shape_.head_dim_v % 16 != 0;
    return (used + costs_.padding_byte * (cta_.row_bytes - used)) *
           (is_unaligned ? costs_.unaligned_byte : 1);
  }

  [[nodiscard]] double quantizing() const {
    if (!cta_.is_quantized) return 0;
    const double bytes = 2.0 * shape_.batch * shape_.kv_len * shape_.kv_heads * shape_.head_dim;
    return costs_.quantizing + streaming(bytes) * (cta_.precision == Precision::int8
                                                       ? costs_.quantized_byte
                                                       : costs_.fp8_quantized_byte);
  }

  [[nodiscard]] const Pipeline& pipeline(double ctas) const {
    const double warps = ctas * cta_.warps;
    if (!cta_.is_wgmma) {
      return warps < 8 ? costs_.four_warps : warps < 12 ? costs_.eight_warps : costs_.more_warps;
    }
    if (warps < 12) return warps < 8 ? costs_.one_group : costs_.two_groups;
    return cta_.overlaps ? costs_.three_groups : costs_.three_in_turn;
  }

  // One tile's share of an SM that holds `ctas` of them, over one block of keys.
  [[nodiscard]] double step(double ctas) const {
    const auto& [products, score, overlap, fixed] = pipeline(ctas);
    const Cta& b = cta_;
    const int rank = static_cast<int>(b.precision);
    const double byte_products = std::max(rank - 1, 0);  // of the two
    const double scores = b.rows * b.keys;
    const double slowness =
        b.is_wgmma || card_.arch != 90
            ? 1
            : costs_.mma_on_hopper * std::pow(costs_.byte_mma_on_hopper, byte_products);
    const double tensor =
        2 * scores * b.channels * (2 - byte_products / 2) / card_.tensor_flops * slowness;
    // FP8 weights wait for their own warpgroup's products, so they need a third to hide behind.
    const double fp8_score = costs_.fp8_score * (b.is_wgmma && b.warps < 12 ? 1.14 : 1);
    const std::array by_class{1.0, costs_.relaxed_score, costs_.int8_score, fp8_score};
    const double element_bytes = 4 - byte_products;  // of a key and a value
    double busy =
        together(products * tensor, score * scores * by_class.at(rank) * score_factor_, overlap) +
        fixed + costs_.rescaled_channel * b.rows * b.channels +
        b.keys * b.channels * element_bytes * (b.is_wgmma ? 0 : costs_.mma_keys_byte * b.warps) +
        (b.cluster - 1) * costs_.cluster_step;
    if (!b.has_queries_in_registers) {
      busy += 2 * b.rows * b.channels *
              (b.is_wgmma ? costs_.wgmma_queries_byte : costs_.mma_queries_byte);
    }
    busy *= 1 + costs_.crowded_registers / (1 + std::max(b.free_registers, 0.0) / 8) +
            (b.buffers == (b.is_wgmma ? 4 : 2) ? costs_.shallow_ring : 0) +
            (!b.is_wgmma && ctas == 1 ? costs_.lone_cta : 0);
    const double copying = costs_.copy_latency * 2 / ((b.buffers - 1) * ctas) +
                           costs_.copied_byte * b.keys * key_bytes() * element_bytes / 2 *
                               (b.cluster > 1 ? costs_.cluster_byte : 1);
    return together(busy, copying, costs_.copy_overlap);
  }

  [[nodiscard]] double tokens() const { return cta_.rows * cta_.cluster / cta_.pack; }

  // How many keys a tile visits. A packed batch's sequences count as of their mean length.
  [[nodiscard]] double keys_of_tile(double row_tile) const {
    const double all = shape_.packed && shape_.page_size == 0
                           ? 1.0 * shape_.total_kv_tokens / shape_.batch
                           : shape_.kv_len;
    const double shift = shape_.top_left ? 0 : all - queries_;
    const double first = shift + row_tile * tokens();
    const double after = shift + std::min(queries_, (row_tile + 1) * tokens());
    const double reach = shape_.window > 0 ? shape_.window - 1 : HUGE_VAL;
    const double begin = std::floor(std::max(first - reach, 0.0) / cta_.keys) * cta_.keys;
    return std::max(std::min(after + (shape_.causal ? 0 : reach), all) - begin, 1.0);
  }

  [[nodiscard]] double tile(double row_tile, double per_step) const {
    const Cta& b = cta_;
    const double keys = keys_of_tile(row_tile);
    const double steps = std::ceil(keys / b.keys);
    const bool has_edge = shape_.causal || shape_.window > 0;
    const double ragged = std::fmod(shape_.kv_len, b.keys) > 0 ? 1 : 0;
    const double masked = std::min(
        steps, has_edge ? steps - std::floor(std::max(keys - tokens(), 0.0) / b.keys) : ragged);
    const double around =
        b.is_wgmma ? costs_.wgmma_tile + costs_.wgmma_tile_channel * b.rows * b.channels +
                         (b.is_persistent ? 0 : costs_.unpersistent_wgmma)
                   : costs_.mma_tile + costs_.mma_tile_channel * b.rows * b.channels +
                         (b.is_persistent ? 0 : costs_.unpersistent_mma);
    return steps * per_step + masked * costs_.masked_score * b.rows * b.keys + around;
  }

  // As TileScheduler deals out the tiles: the costliest first, in waves, back and forth.
  [[nodiscard]] double busiest_sm() const {
    constexpr int kSamples = 16;
    const double tiles = batch_heads_ * row_tiles_;
    const double seats = std::floor(sms_ / cta_.cluster);
    const double waves = std::ceil(tiles / seats);
    const double per_step = step(std::min(cta_.resident, waves));
    const auto ranked = [&](double rank) {
      return rank < tiles ? tile(row_tiles_ - 1 - std::floor(rank / batch_heads_), per_step) : 0;
    };
    double mean = 0;
    for (int i = 0; i < kSamples; ++i) mean += ranked(std::floor((i + 0.5) * tiles / kSamples));
    mean *= tiles / kSamples / seats;

    double busiest = 0;
    if (cta_.uses_stream_k && waves > cta_.resident &&
        std::fmod(tiles, seats * cta_.resident) > 0) {
      busiest = mean + per_step / 2 + costs_.cut + costs_.cut_channel * cta_.rows * cta_.channels;
    } else if (waves > kSamples || !cta_.is_persistent) {
      busiest = std::max(ranked(0), mean + ranked(tiles - 1) * (waves - tiles / seats));
    } else {
      for (int i = 0; i < kSamples; ++i) {
        const double seat = std::floor(i * (seats - 1) / (kSamples - 1));
        double total = 0;
        for (int wave = 0; wave < waves; ++wave) {
          total += ranked(wave * seats + (wave % 2 == 0 ? seat : seats - 1 - seat));
        }
        busiest = std::max(busiest, total);
      }
    }
    return (busiest + costs_.busy_share * mean) / (1 + costs_.busy_share);
  }

  const Shape& shape_;
  Cta cta_;
  const Architecture& card_;
  const Costs& costs_;
  double score_factor_;
  double sms_;
  double memory_bytes_;  // a clock
  double queries_;       // of a sequence
  double batch_heads_, row_tiles_;
};

}  // namespace

bool is_fitted_for(const Shape& shape, const Gpu& gpu) {
  return gpu.arch == 90 && shape.uses_only({"causal", "top_left", "lse"});
}

double expected_clocks(const Shape& shape, const Config& config, const Gpu& gpu,
                       const Costs& costs) {
  if (config.parameters.contains("held_steps")) return wide_clocks(shape, config, gpu);
  const Model model(shape, config, gpu, costs);
  return cost_of_slices(shape) *
         (launcher_of(config) == Launcher::split_kv
              ? model.split_call(config.at("fill"), config.at("admits_early") != 0)
              : model.tiled_call());
}

double expected_clocks(const Shape& shape, const Config& config, const Gpu& gpu) {
  static constexpr Costs kFitted;
  constexpr double kCostOfSpilling = 1.3;
  return expected_clocks(shape, config, gpu, kFitted) * cost_of_plan(shape, config) *
         (may_spill(shape, config, gpu) ? kCostOfSpilling : 1);
}

}  // namespace tilewright::attention
