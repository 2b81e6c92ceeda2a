; A compute shader: each group of 256 adds up its numbers in LDS, and then adds that to a total.
;
;   lanewise run examples/radeon/tahiti_sum.s --global 4096 --local 256 v0=id.x \
;       's[0:3]=range:4096' 's[4:7]=zeros:1' --save 's[4:7]=total.npy'
;
; The descriptor's range check makes any read past the numbers give 0.

  s_mov_b32     m0, -1                      ; no limit on LDS addresses
  v_lshlrev_b32 v1, 2, v0
  buffer_load_dword v2, v1, s[0:3], 0 offen
  v_and_b32     v1, 0x3fc, v1               ; this item's cell
  s_waitcnt     vmcnt(0)
  ds_write_b32  v1, v2
  s_movk_i32    s8, 512                     ; bytes to the other half
halve:
  s_waitcnt     lgkmcnt(0)
  s_barrier
  v_cmp_gt_u32  vcc, s8, v1
  s_and_saveexec_b64 s[10:11], vcc
  v_add_i32     v3, vcc, s8, v1
  ds_read_b32   v3, v3
  s_waitcnt     lgkmcnt(0)
  v_add_i32     v2, vcc, v2, v3
  ds_write_b32  v1, v2
  s_mov_b64     exec, s[10:11]
  s_lshr_b32    s8, s8, 1
  s_cmp_ge_u32  s8, 4
  s_cbranch_scc1 halve
  v_cmpx_eq_u32 vcc, 0, v1
  buffer_atomic_add v2, off, s[4:7], 0
  s_endpgm
