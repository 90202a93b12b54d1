-- Categories, pictures and search. Each statement is atomic and safe to repeat.

-- The binary collation keeps categories distinct that utf8mb4_unicode_ci would treat as equal,
-- such as any two emoji.
ALTER TABLE products
    ADD COLUMN category VARCHAR(100) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NULL
        COMMENT 'Compared exactly. NULL if the product has no category.',
    ADD COLUMN image_url VARCHAR(2000) NULL
        COMMENT 'An http or https URL, or a path on this server. NULL if the product has no picture.';

-- Both indexes cover a search, which therefore reads no description.
ALTER TABLE products
    ADD KEY by_id_with_name (id, name),
    ADD KEY by_category (category, id, name);
