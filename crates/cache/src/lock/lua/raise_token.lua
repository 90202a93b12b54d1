-- KEYS: the token counter. ARGV: the floor that all later tokens must exceed.
return generate_token(KEYS[1], tonumber(ARGV[1]))
