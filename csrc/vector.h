/* Vector types TAGxLANES and their functions tg_OP_TAGxLANES, for one count of lanes.
 *
 *     #define TG_LANES 16
 *     #include "vector.h"
 *
 * Include it again for each other count. A vector may be wider or narrower than a register.
 * A mask is always i32xLANES, with lanes of 0 or -1, whatever type was compared.
 */
#include "tegrad.h"

#if TG_LANES != 2 && TG_LANES != 4 && TG_LANES != 8 && TG_LANES != 16
#error "define TG_LANES as 2, 4, 8 or 16 before including vector.h"
#elif TG_LANES == 2 && !defined(TG_HAS_2_LANES)
#define TG_HAS_2_LANES
#include "each_type.h"
#elif TG_LANES == 4 && !defined(TG_HAS_4_LANES)
#define TG_HAS_4_LANES
#include "each_type.h"
#elif TG_LANES == 8 && !defined(TG_HAS_8_LANES)
#define TG_HAS_8_LANES
#include "each_type.h"
#elif TG_LANES == 16 && !defined(TG_HAS_16_LANES)
#define TG_HAS_16_LANES
#include "each_type.h"
#endif

#undef TG_LANES
