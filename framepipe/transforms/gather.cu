// result[n,c,y,x] = frames[n,c,rows[n,y],columns[n,x]], or 0 where either index is negative.
// The `table` kernels then pass each byte through table[c % 3]. Kernels are named for the result's bytes.

#include "../convert/walk.cuh"

template <bool TABLE, typename From, typename To>
__device__ void gather(const From* __restrict__ frames, const int* __restrict__ maps, const To* __restrict__ table,
                       To* __restrict__ result, Walk walk, i64 source_height, i64 source_width) {
    auto rows = [&] { return maps + (i64)walk.n * (walk.height + walk.width); };
    auto read = [&](int row, int column) -> To {
        i64 plane = (i64)walk.n * walk.channels + walk.c;
        From value = (row | column) < 0 ? 0 : frames[(plane * source_height + row) * source_width + column];
        if constexpr (TABLE) return table[walk.c % 3 * 256 + value];
        else return value;
    };
    if (!walk.within_a_row()) {
        for (u32 i = 0; i < walk.count; ++i, walk.step())
            result[walk.first + i] = read(rows()[walk.y], rows()[walk.height + walk.x]);
        return;
    }
    int row = rows()[walk.y];
    const int* columns = rows() + walk.height + walk.x;
    Run<To> run;
    for (int i = 0; i < RUN; ++i) run.at[i] = read(row, columns[i]);
    store(result, walk, run);
}

// `maps` is [samples, height + width]: each sample's rows, then its columns.
#define GATHER(name, TABLE, From, To)                                                                      \
    extern "C" __global__ void name(const From* frames, const int* maps, const To* table, To* result,      \
                                    i64 samples, i64 channels, i64 height, i64 width, i64 source_height,   \
                                    i64 source_width) {                                                    \
        Walk walk(samples * channels * height * width, channels, height, width);                           \
        gather<TABLE>(frames, maps, table, result, walk, source_height, source_width);                     \
    }

GATHER(copy_1, false, u8, u8)
GATHER(copy_2, false, u16, u16)
GATHER(copy_4, false, u32, u32)
GATHER(copy_8, false, u64, u64)
GATHER(table_2, true, u8, u16)
GATHER(table_4, true, u8, u32)
