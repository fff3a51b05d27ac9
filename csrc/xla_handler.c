/* The one handler through which XLA's foreign function interface calls every kernel.
 *
 * A call site carries a key and no address, so an executable that JAX has stored is safe to load
 * in another process. Python runs only to word the message of a call that has failed.
 */
#include <fenv.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "abi.h"
#include "xla/ffi/api/c_api.h"

typedef void Describe(int status, const int64_t *fault, char *text, int room);

typedef struct Call {
    int64_t key;
    tg_kernel *entry;
    const int64_t *sizes;
    void *const *constants;
    int threads, constant_count, fault_length;
    Describe *describe;
    struct Call *next;
} Call;

enum { BUCKETS = 1024, MESSAGE_BYTES = 8192 };
static _Atomic(Call *) calls[BUCKETS];

/* Returns 0, or 1 when out of memory. All that the arguments point to must stay alive. */
int tg_xla_register(int64_t key, tg_kernel *entry, const int64_t *sizes, int threads,
                    void *const *constants, int constant_count, int fault_length,
                    Describe *describe) {
    Call *call = malloc(sizeof *call);
    if (!call) return 1;
    *call = (Call){key, entry, sizes, constants, threads, constant_count, fault_length, describe, 0};
    while (!atomic_compare_exchange_weak(&calls[(uint64_t)key % BUCKETS], &call->next, call)) {
    }
    return 0;
}

static XLA_FFI_Error *failure(XLA_FFI_CallFrame *frame, const char *message) {
    XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message,
                                       XLA_FFI_Error_Code_INVALID_ARGUMENT};
    return frame->api->XLA_FFI_Error_Create(&error);
}

static XLA_FFI_Error *run(XLA_FFI_CallFrame *frame, const Call *call) {
    void *buffers[frame->args.size + call->constant_count + frame->rets.size], **next = buffers;
    for (int64_t i = 0; i < frame->args.size; i++)
        *next++ = ((XLA_FFI_Buffer *)frame->args.args[i])->data;
    for (int i = 0; i < call->constant_count; i++) *next++ = call->constants[i];
    for (int64_t i = 0; i < frame->rets.size; i++)
        *next++ = ((XLA_FFI_Buffer *)frame->rets.rets[i])->data;

    /* XLA flushes subnormals to zero, and any OpenMP thread started here would inherit that. */
    int64_t fault[call->fault_length];
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    int status = call->entry(buffers, call->sizes, call->threads, fault);
    fesetenv(&environment);
    if (!status) return NULL;

    char message[MESSAGE_BYTES] = "";
    call->describe(status, fault, message, MESSAGE_BYTES);
    return failure(frame, message);
}

XLA_FFI_Error *tg_xla_handler(XLA_FFI_CallFrame *frame) {
    /* The type of `extension_start` goes unnamed, as jaxlib 0.11.1 renamed it. */
    if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
        metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL,
                                                      XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
        metadata->traits = 0;
        metadata->state_type_id.type_id = 0;
        return NULL;
    }
    int64_t key = *(int64_t *)((XLA_FFI_Scalar *)frame->attrs.attrs[0])->value;
    for (const Call *call = calls[(uint64_t)key % BUCKETS]; call; call = call->next)
        if (call->key == key) return run(frame, call);
    return failure(frame, "This function calls a tegrad op that was traced in another process. "
                          "Trace it again here.");
}
