; A pixel shader: how many steps each point of a 64x64 grid takes to escape, up to 255.
;
;   lanewise run examples/radeon/tahiti_mandelbrot.s --global 64,64 v2=pixel.x v3=pixel.y \
;       --save mrt0=steps.npy
;
; Lanes leave the loop by clearing their bits of EXEC, and it ends when none is left.

  s_mov_b64     s[0:1], exec
  v_mov_b32     v7, 0x3d400000              ; 3/64
  v_madak_f32   v2, v2, v7, -2.25           ; the point: x from -2.25, y from -1.5
  v_madak_f32   v3, v3, v7, -1.5
  v_mov_b32     v0, 0                       ; steps
  v_mov_b32     v4, 0                       ; z
  v_mov_b32     v5, 0
  s_movk_i32    s2, 255
step:
  v_mul_f32     v6, v4, v4
  v_mul_f32     v7, v5, v5
  v_add_f32     v8, v6, v7
  v_cmpx_ge_f32 vcc, 4.0, v8
  s_cbranch_execz done
  v_mul_f32     v5, v4, v5 mul:2
  v_add_f32     v5, v5, v3
  v_sub_f32     v4, v6, v7
  v_add_f32     v4, v4, v2
  v_add_i32     v0, vcc, 1, v0
  s_sub_u32     s2, s2, 1
  s_cmp_lg_u32  s2, 0
  s_cbranch_scc1 step
done:
  s_mov_b64     exec, s[0:1]
  exp           mrt0, v0, off, off, off done vm
  s_endpgm
