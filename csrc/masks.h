/* Template: functions on masks, at TG_LANES lanes. */

TG_INLINE TYPE(i32) NAME(lanes_below, i32)(int64_t n) {
    int32_t count = n < 0 ? 0 : n > TG_LANES ? TG_LANES : (int32_t)n;
    return NAME(lt, i32)(NAME(iota, i32)(), NAME(splat, i32)(count));
}

TG_INLINE TYPE(i32) NAME(lanes_from, i32)(int64_t n) { return ~NAME(lanes_below, i32)(n); }

TG_INLINE int NAME(any, i32)(TYPE(i32) on) { return NAME(wide_any, i32)(on); }
