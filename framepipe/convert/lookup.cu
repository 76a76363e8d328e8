// values[i] = table[codes[i]] and valid[i] = valid_table[codes[i]], for codes with any strides.
// The kernels are named for the bytes of a code and of a value. `valid` may be null.

#include "walk.cuh"

template <typename Value>
struct Result {
    Value value;
    u8 valid;
};

// `rule(code, frame, wants_valid)` gives a Result.
template <typename Code, typename Value, class Rule>
__device__ void convert(const Code* __restrict__ codes, Value* __restrict__ values, u8* __restrict__ valid, Walk walk,
                        i64 n_stride, i64 c_stride, i64 y_stride, i64 x_stride, Rule rule) {
    auto here = [&] { return codes + walk.n * n_stride + walk.c * c_stride + walk.y * y_stride + walk.x * x_stride; };
    // After frames of an odd size, a batch goes on at an address that takes no wide store.
    if (!walk.within_a_row() || (u64)values % (RUN * sizeof(Value))) {
        for (u32 i = 0; i < walk.count; ++i, walk.step()) {
            const Result<Value> result = rule(*here(), walk.n, valid);
            values[walk.first + i] = result.value;
            if (valid) valid[walk.first + i] = result.valid;
        }
        return;
    }
    const Code* from = here();
    Run<Code> found;
    Run<Value> run;
    Run<u8> flags;
    for (int i = 0; i < RUN; ++i) found.at[i] = from[i * x_stride];
    for (int i = 0; i < RUN; ++i) {
        const Result<Value> result = rule(found.at[i], walk.n, valid);
        run.at[i] = result.value, flags.at[i] = result.valid;
    }
    store(values, walk, run);
    if (valid) store(valid, walk, flags);
}

#define LAYOUT i64 frames, i64 channels, i64 height, i64 width, i64 n_stride, i64 c_stride, i64 y_stride, i64 x_stride
#define CONVERT(...)                                                                                  \
    convert(codes, values, valid, Walk(frames * channels * height * width, channels, height, width), \
            n_stride, c_stride, y_stride, x_stride, __VA_ARGS__)

// Without a table, a code is its own value.
#define LOOKUP(name, Code, Value)                                                                             \
    extern "C" __global__ void name(const Code* codes, Value* values, u8* valid, LAYOUT, const Value* table, \
                                    const u8* valid_table) {                                                  \
        CONVERT([=](Code code, u32, bool wants_valid) {                                                       \
            return Result<Value>{table ? table[code] : (Value)code, wants_valid ? valid_table[code] : (u8)0}; \
        });                                                                                                   \
    }

LOOKUP(lookup_1_1, u8, u8)
LOOKUP(lookup_1_2, u8, u16)
LOOKUP(lookup_1_4, u8, u32)
LOOKUP(lookup_1_8, u8, u64)
LOOKUP(lookup_2_1, u16, u8)
LOOKUP(lookup_2_2, u16, u16)
LOOKUP(lookup_2_4, u16, u32)
LOOKUP(lookup_2_8, u16, u64)

struct Settings {
    double lowest, highest;  // for a frame that states no range
    double units, min, max;
};

// The frame_range encoding as rule.py has it, rounding where that does. An invalid code's fraction is NaN.
__device__ inline Result<float> in_range(double fraction, const double* range, const Settings& settings) {
    const bool stated = range[0] - range[0] == 0 && range[1] - range[1] == 0;
    const double lowest = stated ? range[0] : settings.lowest, highest = stated ? range[1] : settings.highest;
    const double scaled = __dadd_rn(__dmul_rn(fraction, highest - lowest), lowest);
    const float value = settings.units == 1 ? scaled : scaled / settings.units;
    const bool valid = value - value == 0 && value >= (float)settings.min && value <= (float)settings.max;
    return {valid ? value : 0, valid};
}

#define RANGED(name, Code)                                                                                         \
    extern "C" __global__ void name(const Code* codes, float* values, u8* valid, LAYOUT, const double* fractions, \
                                    const Settings* settings, const double* ranges) {                              \
        CONVERT([=](Code code, u32 n, bool) { return in_range(fractions[code], ranges + 2 * n, *settings); });     \
    }

RANGED(ranged_1, u8)
RANGED(ranged_2, u16)

// Float depth as rule.py has it. `scale` holds the unit, the least and most valid, and four invalid values.
extern "C" __global__ void scale_floats(const float* codes, float* values, u8* valid, LAYOUT, const float* scale) {
    CONVERT([=](float stored, u32, bool) {
        const float value = stored / scale[0];
        bool sound = value - value == 0 && value >= scale[1] && value <= scale[2];
        for (int i = 3; i < 7; ++i) sound &= stored != scale[i];
        return Result<float>{sound ? value : 0, sound};
    });
}
