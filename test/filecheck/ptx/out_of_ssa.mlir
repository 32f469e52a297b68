// RUN: xdsl-opt %s -t ptx | filecheck %s

ptx.module <version = "8.0", target = ["sm_90a"], address_size = 64> {
  // Exchanged arguments need a spare register, and their edge a block of its own.
  ptx.func <name = "swap"> () {
    %a = ptx.mov<u32> 1 : i32
    %b = ptx.mov<u32> 2 : i32
    ptx.fallthrough ^loop(%a, %b)
  ^loop(%a_1: i32, %b_1: i32):
    %p = ptx.setp<lt.u32> %a_1, %b_1 : i1
    ptx.cond_bra %p, ^loop(%b_1, %a_1), ^done
  ^done:
    ptx.ret
    ptx.end
  }
  // CHECK-LABEL: .func swap
  // CHECK:      [[LOOP:\$\w+]]:
  // CHECK-NEXT:   setp.lt.u32 %p, %a, %b;
  // CHECK-NEXT:   @%p bra [[EDGE:\S+]];
  // CHECK-NEXT:   ret;
  // CHECK-NEXT: [[EDGE]]:
  // CHECK-NEXT:   mov.b32 [[SPARE:%\w+]], %a;
  // CHECK-NEXT:   mov.b32 %a, %b;
  // CHECK-NEXT:   mov.b32 %b, [[SPARE]];
  // CHECK-NEXT:   bra [[LOOP]];

  // The counter's old value is needed after the loop, so the new one may not overwrite it.
  ptx.func <name = "lost_copy"> () {
    %i = ptx.mov<u32> 0 : i32
    ptx.fallthrough ^loop(%i)
  ^loop(%i_1: i32):
    %i_2 = ptx.add<u32> %i_1, 1 : i32
    %p = ptx.setp<lt.u32> %i_2, 9 : i1
    ptx.cond_bra %p, ^loop(%i_2), ^done
  ^done:
    ptx.nanosleep<u32> %i_1
    ptx.ret
    ptx.end
  }
  // CHECK-LABEL: .func lost_copy
  // CHECK:        add.u32 [[NEW:%\w+]], [[OLD:%\w+]], 1;
  // CHECK:        @%p bra [[EDGE:\S+]];
  // CHECK-NEXT:   nanosleep.u32 [[OLD]];
  // CHECK:      [[EDGE]]:
  // CHECK-NEXT:   mov.b32 [[OLD]], [[NEW]];

  // Both edges lead to one block, each with a value of its own.
  ptx.func <name = "critical_edges"> () {
    %x = ptx.mov<u32> laneid : i32
    %y = ptx.mov<u32> tid.x : i32
    %p = ptx.setp<lt.u32> %x, %y : i1
    ptx.cond_bra<not> %p, ^join(%x), ^join(%y)
  ^join(%z: i32):
    ptx.nanosleep<u32> %z
    ptx.ret
    ptx.end
  }
  // CHECK-LABEL: .func critical_edges
  // CHECK:        @!%p bra [[EDGE:\S+]];
  // CHECK-NEXT:   mov.b32 %z, %y;
  // CHECK-NEXT: [[JOIN:\$\w+]]:
  // CHECK:      [[EDGE]]:
  // CHECK-NEXT:   mov.b32 %z, %x;
  // CHECK-NEXT:   bra [[JOIN]];

  // The old value of a guarded result lives on, so it is copied first.
  ptx.func <name = "guarded_tie"> () {
    %x = ptx.mov<u32> laneid : i32
    %p = ptx.setp<eq.u32> %x, 0 : i1
    %x_1 = ptx.add<u32> %x, 5 if %p else %x : i32
    ptx.bar<sync> %x, %x_1
    ptx.ret
    ptx.end
  }
  // CHECK-LABEL: .func guarded_tie
  // CHECK:        mov.b32 [[NEW:%\w+]], [[OLD:%\w+]];
  // CHECK-NEXT:   @%p add.u32 [[NEW]], [[OLD]], 5;
  // CHECK-NEXT:   bar.sync [[OLD]], [[NEW]];

  // There is one carry flag, so overlapping carries wait in registers.
  ptx.func <name = "carries"> () {
    %x = ptx.mov<u32> laneid : i32
    %a, %first = ptx.add<cc.u32> %x, -1 : i32, !ptx.carry
    %b, %second = ptx.add<cc.u32> %x, -2 : i32, !ptx.carry
    %c = ptx.addc<u32> %a, 0 with %first : i32
    %d = ptx.addc<u32> %b, 0 with %second : i32
    ptx.ret
    ptx.end
  }
  // CHECK-LABEL: .func carries
  // CHECK:        add.cc.u32 %a, %x, -1;
  // CHECK-NEXT:   addc.u32 [[FIRST:%\w+]], 0, 0;
  // CHECK-NEXT:   add.cc.u32 %b, %x, -2;
  // CHECK-NEXT:   addc.u32 [[SECOND:%\w+]], 0, 0;
  // CHECK-NEXT:   add.cc.u32 {{%\w+}}, [[FIRST]], -1;
  // CHECK-NEXT:   addc.u32 %c, %a, 0;
  // CHECK-NEXT:   add.cc.u32 {{%\w+}}, [[SECOND]], -1;
  // CHECK-NEXT:   addc.u32 %d, %b, 0;

  // One zero seeds both accumulators, and its copies need a fence. After that, whatever their
  // names, no copy may touch them before the wait.
  ptx.func <name = "accumulators"> () {
    %zero = ptx.mov<b32> 0 : i32
    %tile = ptx.mov<u64> clock64 : i64
    ptx.wgmma<fence.sync.aligned>
    %a, %b = ptx.wgmma<mma_async.sync.aligned.m64n8k16.f16.f16.f16> {#0=%zero, #1=%zero}, %tile, %tile, 1, 1, 1, 0, 0 : i32, i32
    ptx.fallthrough ^loop(%a, %b)
  ^loop(%c: i32, %d: i32):
    %e, %f = ptx.wgmma<mma_async.sync.aligned.m64n8k16.f16.f16.f16> {#0=%c, #1=%d}, %tile, %tile, 1, 1, 1, 0, 0 : i32, i32
    ptx.wgmma<commit_group.sync.aligned>
    %p = ptx.elect<sync> _|#0, -1 : i1
    ptx.cond_bra %p, ^loop(%e, %f), ^done
  ^done:
    ptx.wgmma<wait_group.sync.aligned> 0
    ptx.bar<sync> %e, %f
    ptx.ret
    ptx.end
  }
  // CHECK-LABEL: .func accumulators
  // CHECK:        mov.b32 %a, %zero;
  // CHECK-NEXT:   mov.b32 %b, %zero;
  // CHECK-NEXT:   wgmma.fence
  // CHECK-NEXT:   wgmma.mma_async{{\S+}} {%a, %b}
  // CHECK-NEXT: [[LOOP:\$\w+]]:
  // CHECK-NEXT:   wgmma.mma_async{{\S+}} {%a, %b}
  // CHECK-NOT:    mov
  // CHECK:        @%p bra [[LOOP]];
  // CHECK-NEXT:   wgmma.wait_group
  // CHECK-NEXT:   bar.sync %a, %b;
}
