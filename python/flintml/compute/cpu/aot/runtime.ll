; Stands in for Numba's runtime, which allocates arrays and counts their references.
; Arguments have no owner here. So counts are never shared among threads, and need no atomics.

%Owner = type { i64, ptr } ; references, data

declare noalias ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)

define ptr @NRT_Allocate(i64 %size) {
  %memory = call ptr @PyMem_RawMalloc(i64 %size)
  ret ptr %memory
}

define void @NRT_Free(ptr %memory) {
  call void @PyMem_RawFree(ptr %memory)
  ret void
}

define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %step = zext i32 %alignment to i64
  %padding = add i64 %step, 16
  %total = add i64 %size, %padding
  %owner = call ptr @PyMem_RawMalloc(i64 %total)
  %failed = icmp eq ptr %owner, null
  br i1 %failed, label %done, label %fill
fill:
  %last = getelementptr i8, ptr %owner, i64 %padding
  %mask = sub i64 0, %step
  %data = call ptr @llvm.ptrmask.p0.i64(ptr %last, i64 %mask)
  %field = getelementptr %Owner, ptr %owner, i32 0, i32 1
  store i64 1, ptr %owner
  store ptr %data, ptr %field
  br label %done
done:
  ret ptr %owner
}

define ptr @NRT_MemInfo_data_fast(ptr %owner) {
  %field = getelementptr %Owner, ptr %owner, i32 0, i32 1
  %data = load ptr, ptr %field
  ret ptr %data
}

define void @NRT_incref(ptr %owner) {
  %none = icmp eq ptr %owner, null
  br i1 %none, label %done, label %count
count:
  %old = load i64, ptr %owner
  %new = add i64 %old, 1
  store i64 %new, ptr %owner
  br label %done
done:
  ret void
}

define void @NRT_decref(ptr %owner) {
  %none = icmp eq ptr %owner, null
  br i1 %none, label %done, label %count
count:
  %old = load i64, ptr %owner
  %new = sub i64 %old, 1
  store i64 %new, ptr %owner
  %unused = icmp eq i64 %new, 0
  br i1 %unused, label %release, label %done
release:
  call void @PyMem_RawFree(ptr %owner)
  br label %done
done:
  ret void
}

; The destructor of the capsule that is the base of a returned array.
define void @release_capsule(ptr %capsule) {
  %owner = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @NRT_decref(ptr %owner)
  ret void
}
