// OpenCV's camera models, between pixels and rays, as in lens.py.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int NEWTON_STEPS = 20;
constexpr float SETTLED = 2e-6f;

struct Lens {
    float fx, skew, cx, fy, cy, k[8], p1, p2;
    bool distorts, fisheye;

    // `distortion` and `fisheyes` may be null.
    __device__ Lens(const float* intrinsics, const float* distortion, const u8* fisheyes, i64 frame) {
        const float* matrix = intrinsics + frame * 9;
        fx = matrix[0], skew = matrix[1], cx = matrix[2], fy = matrix[4], cy = matrix[5];
        distorts = distortion, fisheye = fisheyes && fisheyes[frame];
        for (int i = 0; i < 8; ++i) k[i] = distorts ? distortion[frame * 8 + i] : 0;
        p1 = fisheye ? 0 : k[2], p2 = fisheye ? 0 : k[3];
    }

    __device__ void scale(float x, float y) {
        fx *= x, skew *= x, cx = cx * x + (x - 1) / 2, fy *= y, cy = cy * y + (y - 1) / 2;
    }

    struct Bent {
        float x, y, radial, slope;
        bool unfolded;
    };

    __device__ Bent bend(float x, float y) const {
        float r2 = x * x + y * y, radial, slope, growth;
        if (fisheye) {
            r2 = fmaxf(r2, 1e-12f);
            float r = sqrtf(r2), angle = atanf(r), a2 = angle * angle;
            radial = angle * (1 + a2 * (k[0] + a2 * (k[1] + a2 * (k[2] + a2 * k[3])))) / r;
            growth = (1 + a2 * (3 * k[0] + a2 * (5 * k[1] + a2 * (7 * k[2] + a2 * 9 * k[3])))) / (1 + r2);
            slope = (growth - radial) / (2 * r2);
        } else {
            float over = __fdividef(1, 1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])));
            radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) * over;
            slope = (k[0] + r2 * (2 * k[1] + r2 * (3 * k[4])) - radial * (k[5] + r2 * (2 * k[6] + r2 * (3 * k[7])))) * over;
            growth = radial + 2 * r2 * slope;
        }
        float both = radial + 2 * p1 * y + 2 * p2 * x;
        return {x * both + p2 * r2, y * both + p1 * r2, radial, slope, radial > 0 && growth > 0};
    }

    // A ray into its pixel, in place. False if it has none.
    __device__ bool project(float& x, float& y) const {
        Bent bent = distorts ? bend(x, y) : Bent{x, y, 1, 0, true};
        x = bent.x * fx + bent.y * skew + cx, y = bent.y * fy + cy;
        return bent.unfolded;
    }

    __device__ void unproject_pinhole(float& x, float& y) const {
        y = __fdividef(y - cy, fy), x = __fdividef(x - cx - y * skew, fx);
    }

    // A pixel into its ray, in place. False if it has none.
    __device__ bool unproject(float& x, float& y) const {
        unproject_pinhole(x, y);
        if (!distorts) return true;
        float seen_x = x, seen_y = y;
        for (int i = 0; i < NEWTON_STEPS; ++i) {
            Bent bent = bend(x, y);
            float off_x = bent.x - seen_x, off_y = bent.y - seen_y;
            if (fabsf(off_x) + fabsf(off_y) < SETTLED) return bent.unfolded;
            float xx = bent.radial + 2 * x * x * bent.slope + 2 * p1 * y + 6 * p2 * x;
            float xy = 2 * (x * y * bent.slope + p1 * x + p2 * y);
            float yy = bent.radial + 2 * y * y * bent.slope + 6 * p1 * y + 2 * p2 * x;
            float step = __fdividef(1, xx * yy - xy * xy);
            x -= (yy * off_x - xy * off_y) * step, y -= (xx * off_y - xy * off_x) * step;
        }
        return false;
    }
};

// A float's bits. Those of positive numbers are in the numbers' order.
union Bits {
    float number;
    u32 bits;
};
