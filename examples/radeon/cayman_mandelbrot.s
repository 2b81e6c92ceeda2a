; A pixel shader: how many steps each point of a 64x64 grid takes to escape, up to 255.
; It computes the same as tahiti_mandelbrot.s.
;
;   lanewise run examples/radeon/cayman_mandelbrot.s --global 64,64 --save pix0=steps.npy
;   lanewise compare examples/radeon/tahiti_mandelbrot.s examples/radeon/cayman_mandelbrot.s
;
; R0.xy starts as the pixel's centre and becomes the point. R1.xy is z, and R1.z counts steps.
; The slots of a group all read before any writes, and PVn.c is slot c of group n.

ALU:
      0  x: MULADD_e    R0.x,  R0.x,  0.046875f,  -2.25f
         y: MULADD_e    R0.y,  R0.y,  0.046875f,  -1.5f
      1  x: MOV         R1.x,  0.0f
         y: MOV         R1.y,  0.0f
         z: MOV         R1.z,  0.0f
LOOP_DX10 i0 FAIL_JUMP_ADDR(5)
    ALU:
          2  x: MUL_e       R2.x,  R1.x,  R1.x
             y: MUL_e       R2.y,  R1.y,  R1.y
             z: MUL_e*2     R2.z,  R1.x,  R1.y
             w: SETGT_INT   R2.w,  255,  R1.z
          3  x: ADD         ____,  PV2.x,  PV2.y
             y: ADD         R2.y,  PV2.x,  -PV2.y
          4  x: SETGE_DX10  ____,  4.0f,  PV3.x
          5  x: AND_INT     ____,  PV4.x,  R2.w
          6  x: PREDNE_INT  ____,  PV5.x,  0.0f      UPDATE_EXEC_MASK BREAK
    ALU:
          7  x: ADD         R1.x,  R2.y,  R0.x
             y: ADD         R1.y,  R2.z,  R0.y
             z: ADD_INT     R1.z,  R1.z,  1      VEC_120
ENDLOOP i0 PASS_JUMP_ADDR(2)
EXP_DONE: PIX0, R1.z___
END
END_OF_PROGRAM
