"""The methods of an ExecuTorch program, from its .pte file or from the ETRecord of its export."""
