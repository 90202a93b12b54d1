//! `flashmart import-products`: imports a CSV file, all rows or none.

use std::{fs::File, io::Read, path::PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use encoding_rs::Encoding;
use flashmart_domain::NewProduct;
use flashmart_repository::product::ProductRepository;

use super::database::{MigrationPolicy, open_database};
use crate::{
    config::DatabaseUrl,
    import::{
        parser::{MAX_FILE_BYTES, ParseError, parse_encoding, parse_products},
        row_error::format_row_errors,
    },
};

#[derive(Args)]
pub(super) struct ImportCommand {
    /// A CSV file with the columns name, price (such as 19.99) and stock, and optionally
    /// description, category and image_url; or 名称, 价格, 库存, 描述, 分类 and 图片
    file: PathBuf,
    /// The file's encoding, such as gb18030 from Chinese Excel or WPS
    #[arg(long, value_name = "NAME", default_value = "utf-8", value_parser = parse_encoding)]
    encoding: &'static Encoding,
    #[command(flatten)]
    database: DatabaseUrl,
}

impl ImportCommand {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let products = self.read_products().with_context(|| self.file.display().to_string())?;
        let pool = open_database(&self.database, MigrationPolicy::IfEmpty).await?;
        let outcome = ProductRepository::new(pool.clone()).import(products, None, "").await?;
        pool.close().await;
        let count = outcome.into_result()?;
        println!("Imported {count} {}.", if count == 1 { "product" } else { "products" });
        Ok(())
    }

    fn read_products(&self) -> anyhow::Result<Vec<NewProduct>> {
        let mut bytes = Vec::new();
        File::open(&self.file)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let max_mebibytes = MAX_FILE_BYTES >> 20;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "the file exceeds {max_mebibytes} MiB: split it");
        parse_products(&bytes, self.encoding).map_err(|error| match error {
            ParseError::InvalidRows(errors) => {
                anyhow!("nothing was imported:\n{}", format_row_errors(&errors))
            }
            ParseError::Undecodable(encoding) => anyhow!(
                "the file is not valid {encoding}: save it as \"CSV UTF-8\", or name its encoding, \
                 such as --encoding gb18030 for a file from Chinese Excel or WPS"
            ),
        })
    }
}
