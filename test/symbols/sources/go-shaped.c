// No Go toolchain is needed: this has a Go program's marker section, and the prologues that its compiler emits.
__asm__(".section .go.buildinfo, \"a\"\n.byte 0\n.text\n"
        ".type main.small, @function\nmain.small: cmp 16(%r14), %rsp; jbe 1f; 1: ret\n"
        ".type main.large, @function\nmain.large: lea -4096(%rsp), %r12; cmp 16(%r14), %r12; {disp32} jbe 1f; 1: ret\n"
        ".type main.cold, @function\nmain.cold: ret\n");

int main(void) {}
