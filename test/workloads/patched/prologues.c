// Functions whose first five bytes are hard to move. Each is called 100 times, and its result is checked.
#include "scenarios.h"

long stored = 40;

ASSEMBLY(odd_rip_load, "mov stored(%rip), %rax; ret");
// The displacement is not the instruction's last field.
ASSEMBLY(odd_rip_immediate, "addq $3, stored(%rip); ret");
ASSEMBLY(odd_short_branch, "test %edi, %edi; jz 1f; mov $1, %eax; ret; 1: mov $2, %eax; ret");
// This branch has no long form.
ASSEMBLY(odd_jrcxz, "mov %edi, %ecx; jrcxz 1f; mov $1, %eax; ret; 1: mov $2, %eax; ret");
ASSEMBLY(return_address, "mov (%rsp), %rax; ret");
ASSEMBLY(odd_call, "call return_address; ret");
// The callee returns into the first five bytes.
ASSEMBLY(odd_indirect_call, "call *%rdi; inc %rax; ret");
ASSEMBLY(odd_jump, "jmp neighbour");
ASSEMBLY(odd_tiny, "mov %edi, %eax; ret");
ASSEMBLY(neighbour, "lea 7(%rdi), %rax; ret");
ASSEMBLY(odd_padded, "ret");
__asm__(".pushsection .text; .nops 15; .popsection");
ASSEMBLY(odd_loop, "xor %eax, %eax; 1: add %edi, %eax; dec %edi; jg 1b; ret");
// Only the table tells that the second instruction is a target.
ASSEMBLY(odd_switch, "xor %eax, %eax; 1: inc %eax; xor %ecx, %ecx; cmp %edi, %eax; setg %cl;"
                     "lea 3f(%rip), %rdx; movslq (%rdx,%rcx,4), %rcx; add %rdx, %rcx; jmp *%rcx; 2: ret;"
                     ".pushsection .rodata; .balign 4; 3: .long 1b - 3b, 2b - 3b; .popsection");
ASSEMBLY(odd_shared_tail, "inc %edi; .Ltail: lea 1(%rdi), %eax; ret");
ASSEMBLY(into_shared_tail, "jmp .Ltail");
ASSEMBLY(odd_endbr, "endbr64; lea 1(%rdi), %rax; ret");
// A compiler that sees both sides of a call may keep values in any register.
ASSEMBLY(odd_registers, "add %r10, %rax; add %r11, %rax; add %rcx, %rax; ret");
ASSEMBLY(fill_registers, "mov $1, %eax; mov $20, %r10d; mov $300, %r11d; mov $4000, %ecx; jmp odd_registers");

long odd_rip_load(void), odd_rip_immediate(void), odd_short_branch(long), odd_jrcxz(long), odd_jump(long),
    odd_tiny(long), neighbour(long), odd_padded(void), odd_loop(long), odd_switch(long), odd_shared_tail(long),
    into_shared_tail(long), odd_endbr(long), fill_registers(void);
char *return_address(void), *odd_call(void), *odd_indirect_call(char *(*)(void));

SCENARIO(all) {
  REPEAT(100) {
    CHECK(odd_rip_load() == 40 + 3 * i);
    odd_rip_immediate();
    CHECK(odd_short_branch(i % 2) == 2 - i % 2);
    CHECK(odd_jrcxz(i % 2) == 2 - i % 2);
    CHECK(odd_call() == (char *)odd_call + 5);
    CHECK(odd_indirect_call(return_address) == (char *)odd_indirect_call + 3);
    CHECK(odd_jump(i) == i + 7);
    CHECK(odd_tiny(i) == i && neighbour(i) == i + 7);
    odd_padded();
    CHECK(odd_loop(i) == i * (i + 1) / 2);
    CHECK(odd_switch(i) == i + 1);
    CHECK(odd_shared_tail(i) == i + 2 && into_shared_tail(i) == i + 1);
    CHECK(odd_endbr(i) == i + 1);
    CHECK(fill_registers() == 4321);
  }
}
