"""A card that is hard to sign, and the algorithms to sign it with."""

CARD = {
    "name": "Poète 詩人 🎭",
    "description": "",
    "version": "1",
    "url": "https://poet.example/",
    "supportedInterfaces": [{"url": "https://poet.example/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {
        "streaming": False,
        "extensions": [{"uri": "urn:x", "required": False, "params": {"😀": 0, "דּ": [0.5, 1e21, 2**60, ""], "e": {}}}],
    },
    "securitySchemes": {"jwt": {"type": "http", "scheme": "bearer", "httpAuthSecurityScheme": {"scheme": "bearer"}}},
    "securityRequirements": [{"schemes": {"jwt": {"list": []}}}],
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": [],
    "skills": [],
}


ALGORITHMS = ["ES256", "RS256", "PS256", "EdDSA"]
