from workrole import Context, work


@work(timeout="10s")
def greet(ctx: Context, name: str) -> str:
    return f"Hello, {name}!"
