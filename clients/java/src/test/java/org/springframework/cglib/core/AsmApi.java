package org.springframework.cglib.core;

import org.springframework.asm.Opcodes;

/** Shadows the class in Debian's Spring 4.3, which asks for ASM 7 beside an ASM 6 and so can make no proxy. */
final class AsmApi {
    private AsmApi() {
    }

    static int value() {
        return Opcodes.ASM6;
    }
}
